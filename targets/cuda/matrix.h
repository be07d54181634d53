#pragma once

#include "codegen/llvm/matrix.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::cuda {

/// Whether the launch needs the instructions that only sm_90a has.
bool uses_warpgroups(const ir::Launch& launch);

/// For the kernel that the builder is in, whose last arguments are pointers for the launch's tensor maps.
std::unique_ptr<codegen::LlvmMatrixUnit> make_matrix_unit(codegen::Builder& builder,
                                                          const ir::Launch& launch);

}  // namespace lanewise::targets::cuda
#pragma GCC visibility pop
