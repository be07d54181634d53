#include "tests/fuzz/child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace lanewise::fuzz {

Child::Child(const std::function<void(const Say&)>& work, unsigned patience) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  if (pipe(ends.data()) != 0 || (id_ = fork()) < 0)
    throw std::system_error(errno, std::system_category(), "fork");
  pipe_ = ends[0];
  close(ends[id_ == 0 ? 0 : 1]);
  if (id_ != 0) return;
  alarm(patience);
  const Say say = [&](const std::string& text) {
    if (write(ends[1], text.c_str(), text.size() + 1) < 0) std::_Exit(1);
    alarm(patience);
  };
  [&]() noexcept { work(say); }();
  std::fflush(nullptr);
  std::_Exit(0);
}

Child::~Child() { close(pipe_); }

/// Unbuffered, so that polling the descriptor tells whether there is more.
std::optional<std::string> Child::listen() {
  std::string text;
  for (char letter = 0; read(pipe_, &letter, 1) == 1; text += letter) {
    if (letter == 0) return text;
  }
  return std::nullopt;
}

std::optional<std::string> Child::crash() {
  int status = 0;
  waitpid(id_, &status, 0);
  if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) return "exited with status " + std::to_string(WEXITSTATUS(status));
  return std::nullopt;
}

}  // namespace lanewise::fuzz
