#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <span>

// Null unless the process runs under AddressSanitizer, which must be told of each change of stack.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   size_t* old_size);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace lanewise::ir {

/// Memory for fibers' stacks, above a guard page. Only the pages that get used cost anything, and each thread
/// keeps the largest that it is done with for the next time.
class StackMemory {
 public:
  /// At least `bytes`. Throws CallError if there is no room.
  explicit StackMemory(size_t bytes);
  StackMemory(const StackMemory&) = delete;
  StackMemory& operator=(const StackMemory&) = delete;
  ~StackMemory();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

/// Runs `Derived::run()` on a stack of its own, in turns with whoever resumes it. It is the bare context
/// switch: `run` must not throw, and nothing is unwound if it never finishes.
template <class Derived>
class Fiber {
 public:
  void start(std::span<std::byte> stack) {
    stack_ = stack;
    other_side_ = boost::context::detail::make_fcontext(stack.data() + stack.size(), stack.size(), main);
  }

  void resume() {
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
      __sanitizer_start_switch_fiber(&fake_stack, stack_.data(), stack_.size());
    other_side_ = boost::context::detail::jump_fcontext(other_side_, this).fctx;
    if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  }

  // These are not instrumented, since a fiber's last frames never return to unpoison themselves.
  [[gnu::no_sanitize_address]] void pause(bool is_finished = false) {
    // The sanitizer keeps locals on a stack of its own, and frees that unless it has a place to save it.
    void* fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
      __sanitizer_start_switch_fiber(is_finished ? nullptr : &fake_stack, other_stack_, other_stack_bytes_);
    const Transfer from = boost::context::detail::jump_fcontext(other_side_, nullptr);
    arrive(from, fake_stack);
  }

 private:
  using Transfer = boost::context::detail::transfer_t;
  friend Derived;
  Fiber() = default;

  [[gnu::no_sanitize_address]] static void main(Transfer from) {
    auto* fiber = static_cast<Fiber*>(from.data);
    fiber->arrive(from, nullptr);
    static_cast<Derived*>(fiber)->run();
    fiber->pause(/*is_finished=*/true);
  }

  [[gnu::no_sanitize_address]] void arrive(Transfer from, void* fake_stack) {
    other_side_ = from.fctx;
    if (__sanitizer_finish_switch_fiber)
      __sanitizer_finish_switch_fiber(fake_stack, &other_stack_, &other_stack_bytes_);
  }

  std::span<std::byte> stack_;
  boost::context::detail::fcontext_t other_side_ = nullptr;  // the fiber while it is paused, or its resumer
  const void* other_stack_ = nullptr;
  size_t other_stack_bytes_ = 0;
};

}  // namespace lanewise::ir
