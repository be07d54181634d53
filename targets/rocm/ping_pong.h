#pragma once

#include <llvm/IR/Function.h>

#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

bool is_mfma(const llvm::Value* value);
bool is_schedule_fence(const llvm::Value* value);

/// In a block with two waves on each SIMD, has one run a trip's MFMAs while the other moves its data. Each
/// trip of a product's main loop becomes
///
///     LDS reads, LDS writes, barrier, global loads, MFMAs, barrier
///
/// and the second half of the waves runs one barrier behind the first. No LDS access lies between a trip's
/// first barrier and its second. So the halves take turns at the accesses that they would have made side by
/// side, which is one of the orders that the program already allowed.
void ping_pong(llvm::Function& kernel);

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
