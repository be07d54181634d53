#include "ir/support/interrupt.h"

#include <ctime>
#include <utility>

#include "ir/support/critical_section.h"
#include "ir/support/large_stack.h"

namespace lanewise {
namespace {

constexpr int64_t period_milliseconds = 100;

constinit thread_local InterruptScope* innermost = nullptr;

int64_t milliseconds_now() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::check() {
  InterruptScope* scope = innermost;
  if (scope == nullptr || !scope->poll_) return;
  const int64_t now = milliseconds_now();
  if (now < scope->due_milliseconds_ || ir::CriticalSection::is_entered()) return;
  if (std::exchange(scope->due_milliseconds_, now + period_milliseconds) != 0)
    ir::run_on_thread_stack(scope->poll_);
}

}  // namespace lanewise
