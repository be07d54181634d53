#pragma once

#include <functional>
#include <optional>
#include <type_traits>

// The compiler recurses as deeply as expressions nest, which takes megabytes at the stated limits. A thread
// that has less is lent a stack.
namespace lanewise::ir {

bool has_large_stack();
void run_on_lent_stack(const std::function<void()>& work);
/// For the user's callbacks: interpreters take a stack that is not their thread's for an overflow.
void run_on_thread_stack(const std::function<void()>& callback);

/// Returns `work()`, which runs on the calling thread.
template <class Work>
auto with_large_stack(const Work& work) {
  if (has_large_stack()) return work();
  if constexpr (std::is_void_v<decltype(work())>) {
    run_on_lent_stack(std::cref(work));
  } else {
    std::optional<decltype(work())> result;
    run_on_lent_stack([&] { result.emplace(work()); });
    return *std::move(result);
  }
}

}  // namespace lanewise::ir
