#pragma once

#include "ir/machine.h"
#include "ir/program.h"

namespace llvm {
class Module;
}  // namespace llvm

#pragma GCC visibility push(hidden)
namespace lanewise::targets::cuda {

/// The PTX that can release a block's shared memory alone, which makes the barriers of wide blocks cheaper.
inline constexpr int restricted_fence_ptx = 86;

/// Adds a kernel for each launch to a module for NVPTX.
void emit_kernels(const ir::Program& program, const Machine& machine, int ptx_version, llvm::Module& module);

/// Beyond 48 KB, shared memory must be asked for at the launch.
int64_t dynamic_shared_bytes(const ir::Launch& launch);
/// Whether each block of the launch runs as a cluster; see ir/support/wide_block.h.
bool is_wide(const ir::Launch& launch);

}  // namespace lanewise::targets::cuda
#pragma GCC visibility pop
