#pragma once

#include <span>
#include <vector>

#include "targets/host/driver/abi.h"

namespace lanewise::targets::host {

struct Fiber;

/// Runs the threads of one block at a time, each on a stack of its own, so that they can wait for each other.
class FiberBlock {
 public:
  /// Throws CallError if there is no memory for the stacks.
  FiberBlock(const Entry& entry, void* const* arguments);
  ~FiberBlock();
  FiberBlock(const FiberBlock&) = delete;
  FiberBlock& operator=(const FiberBlock&) = delete;

  void run(std::span<const Thread> threads);

 private:
  std::vector<Fiber> fibers_;
  size_t wave_size_;
};

}  // namespace lanewise::targets::host
