#pragma once

#include "codegen/llvm/builder.h"
#include "ir/support/type.h"

// Between f32 and the bits of an 8-bit float, on scalars or vectors, by the instructions that convert pairs.
#pragma GCC visibility push(hidden)
namespace lanewise::targets::cuda {

llvm::Value* widen_float8(codegen::Builder& builder, DType type, llvm::Value* bits);
llvm::Value* narrow_to_float8(codegen::Builder& builder, DType type, llvm::Value* value);

}  // namespace lanewise::targets::cuda
#pragma GCC visibility pop
