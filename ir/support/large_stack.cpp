#include "ir/support/large_stack.h"

#include <pthread.h>

#include <cstdint>
#include <exception>
#include <utility>

#include "ir/support/fiber.h"

namespace lanewise::ir {
namespace {

constexpr size_t enough_bytes = size_t{7} << 20;  // the usual 8 MiB, less what the caller has used
constexpr size_t lent_bytes = size_t{32} << 20;

std::span<const std::byte> thread_stack() {
  void* lowest = nullptr;
  size_t bytes = 0;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &bytes);
    pthread_attr_destroy(&attributes);
  }
  return {static_cast<const std::byte*>(lowest), bytes};
}

/// Work on a lent stack, which pauses to have its callbacks run on the thread's own.
class LentStack : public Fiber<LentStack> {
 public:
  static constinit thread_local LentStack* running;

  explicit LentStack(const std::function<void()>& work) : job_(&work) {}

  void complete() {
    const StackMemory memory(lent_bytes);
    start(memory.bytes());
    for (take_turn(); job_ != nullptr; take_turn()) run();
    pass_on_error();
  }

  void call_back(const std::function<void()>& callback) {
    job_ = &callback;
    pause();
    pass_on_error();
  }

  /// On either side. An exception cannot cross from one stack to the other by itself.
  void run() {
    try {
      (*std::exchange(job_, nullptr))();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

 private:
  void take_turn() {
    LentStack* outer = std::exchange(running, this);
    resume();
    running = outer;
  }

  void pass_on_error() {
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  const std::function<void()>* job_;  // for the side that runs next
  std::exception_ptr error_;
};

constinit thread_local LentStack* LentStack::running = nullptr;

}  // namespace

bool has_large_stack() {
  if (LentStack::running != nullptr) return true;
  thread_local const std::span<const std::byte> stack = thread_stack();
  // It is out of range on a stack that the caller made, whose size nothing tells.
  const uintptr_t room =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(stack.data());
  return room >= enough_bytes && room <= stack.size();
}

void run_on_lent_stack(const std::function<void()>& work) { LentStack(work).complete(); }

void run_on_thread_stack(const std::function<void()>& callback) {
  if (LentStack::running == nullptr) return callback();
  LentStack::running->call_back(callback);
}

}  // namespace lanewise::ir
