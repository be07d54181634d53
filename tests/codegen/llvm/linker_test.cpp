#include <gmock/gmock.h>

#include <csignal>

#include "tests/support/hand_launch.h"

namespace lanewise::testing {
namespace {

/// The handlers of the signals that LLVM would take, and the stack that they run on.
std::vector<void*> signal_state() {
  stack_t stack = {};
  sigaltstack(nullptr, &stack);
  std::vector<void*> state = {stack.ss_sp};
  for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGABRT}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    state.push_back(reinterpret_cast<void*>(action.sa_handler));
  }
  return state;
}

// LLVM takes the signals only once, so this says most in a process of its own, as CTest gives it.
TEST(Linker, LeavesTheProcessesSignalsAlone) {
  const std::vector<void*> before = signal_state();
  for (const char* target : {"rocm:gfx900", "host"}) {
    EXPECT_THAT(HandLaunch(1).compile(target).image, ::testing::StartsWith("\177ELF"));
    EXPECT_EQ(signal_state(), before) << target;
  }
}

}  // namespace
}  // namespace lanewise::testing
