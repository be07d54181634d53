#pragma once

#include <span>
#include <vector>

#include "ir/support/fiber.h"
#include "targets/host/driver/abi.h"

namespace lanewise::targets::host {

struct Fiber;

/// Runs the threads of one block at a time. If they wait for each other, each has a fiber, and otherwise they
/// share one. So a kernel takes none of the caller's stack, and can be left wherever it polls.
class FiberBlock {
 public:
  /// Throws CallError if there is no memory for the stacks.
  FiberBlock(const Entry& entry, void* const* arguments, std::span<Thread> threads);
  ~FiberBlock();
  FiberBlock(const FiberBlock&) = delete;
  FiberBlock& operator=(const FiberBlock&) = delete;

  void run();

 private:
  std::vector<Fiber> fibers_;
  ir::StackMemory stacks_;
  size_t wave_size_;
};

/// A kernel's Poll.
void pause_for_interrupt(Thread* thread);

}  // namespace lanewise::targets::host
