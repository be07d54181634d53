#pragma once

#include "codegen/llvm/builder.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// The correctly rounded `a / b`, of scalars or vectors. By most f32 constants it takes at most seven
/// operations and no branch, where NVIDIA's division takes a branch and may call a routine.
llvm::Value* divide_floats(Builder& builder, llvm::Value* a, llvm::Value* b);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
