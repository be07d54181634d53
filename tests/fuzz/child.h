#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

namespace lanewise::fuzz {

/// Runs a function in a process of its own, so that a crash or a hang ends only that one.
class Child {
 public:
  using Say = std::function<void(const std::string&)>;

  /// `work` may say things, and is ended once it has been silent for `patience` seconds.
  Child(const std::function<void(const Say&)>& work, unsigned patience);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// The next thing that it said, or nothing once it has ended.
  std::optional<std::string> listen();
  /// How it ended, unless its work returned. Call it once, after listening to the end.
  std::optional<std::string> crash();
  [[nodiscard]] int descriptor() const { return pipe_; }

 private:
  pid_t id_ = 0;
  int pipe_ = -1;
};

}  // namespace lanewise::fuzz
