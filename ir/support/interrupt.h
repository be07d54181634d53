#pragma once

#include <cstdint>
#include <functional>

namespace lanewise {

/// While it lives, long work on this thread calls `poll` about ten times a second, and ends with whatever
/// that throws. The innermost scope counts, and an empty `poll` lets nothing interrupt. Throw something other
/// than an Error, which would pass for a refusal.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// For long work to call wherever it can be left. It takes a few nanoseconds unless a poll is due.
  static void check();

 private:
  std::function<void()> poll_;
  InterruptScope* outer_;
  int64_t due_milliseconds_ = 0;  // set by the first check, so that a short call never reads the clock
};

}  // namespace lanewise
