#pragma once

#include "codegen/llvm/target.h"

// Buffer accesses of gfx9, of 4 bytes or more. Each takes a uniform base and a 32-bit offset for each lane.
#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

/// An access at this offset or beyond reads zeros and writes nothing.
inline constexpr uint32_t buffer_end = 0x7ffffff0;

llvm::Value* buffer_load(codegen::Builder& builder, llvm::Type* type, llvm::Value* base, llvm::Value* offset,
                         uint32_t uniform_offset = 0);
void buffer_store(codegen::Builder& builder, llvm::Value* value, llvm::Value* base, llvm::Value* offset);

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
