#pragma once

#include <llvm/IR/BasicBlock.h>

#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

/// For processors whose minimum and maximum drop a NaN. A run of those that must keep it looks for one once,
/// in two values at a time, and not after every step.
void shorten_extremes(llvm::BasicBlock& block);

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
