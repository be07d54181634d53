#pragma once

namespace llvm {
class Function;
}  // namespace llvm

// Rewrites of an emitted kernel that only NVIDIA needs.
#pragma GCC visibility push(hidden)
namespace lanewise::targets::cuda {

/// Does 8- and 16-bit integer arithmetic lane by lane. On an H100 with driver 580, add.s16x2 with a constant
/// operand left the upper lane unchanged.
void avoid_packed_integers(llvm::Function& kernel);

}  // namespace lanewise::targets::cuda
#pragma GCC visibility pop
