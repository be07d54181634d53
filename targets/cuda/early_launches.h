#pragma once

#include "codegen/llvm/builder.h"
#include "ir/program.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::cuda {

/// Programmatic dependent launch: lets a kernel's blocks start while the launch before it ends, and wait for
/// that one themselves. The driver finds the wait in the PTX. It is done for a plain launch after one that
/// uses TMA, such as the one that adds up the parts of a split reduction.
void let_launches_start_early(const ir::Program& program, llvm::Module& module);

}  // namespace lanewise::targets::cuda
#pragma GCC visibility pop
