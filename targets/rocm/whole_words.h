#pragma once

#include <llvm/IR/BasicBlock.h>

#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

/// Rewrites the vectors that are put together, lane by lane, from other vectors. One that is only rebuilt
/// stays in its registers, and each word of 16-bit lanes is copied, or made by one byte permute.
void move_whole_words(llvm::BasicBlock& block);

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
