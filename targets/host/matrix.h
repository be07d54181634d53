#pragma once

#include "codegen/llvm/matrix.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::host {

/// The program with its matrix loads as shuffles, and its tensor copies as loops that finish at once.
ir::Program without_special_copies(ir::Program program);

/// Calls the driver's Units, for the kernel that the builder is in.
std::unique_ptr<codegen::LlvmMatrixUnit> make_matrix_unit(codegen::Builder& builder, llvm::Value* thread);

}  // namespace lanewise::targets::host
#pragma GCC visibility pop
