#pragma once

#include "codegen/llvm/builder.h"
#include "ir/support/type.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::host {

/// Conversions between f32 and the bits of f16 or bf16, on scalars or vectors. They are spelled out, since
/// LLVM would call helpers that older systems lack.
class StorageFloats {
 public:
  explicit StorageFloats(codegen::Builder& builder) : builder_(builder) {}

  llvm::Value* from_half(llvm::Value* half);
  llvm::Value* narrow(DType type, llvm::Value* value);

 private:
  llvm::Value* as_bits(llvm::Value* x);
  llvm::Value* as_float(llvm::Value* x);
  /// Shifts right, rounding to nearest with ties to even.
  llvm::Value* drop_bits(llvm::Value* bits, int count);

  codegen::Builder& builder_;
};

}  // namespace lanewise::targets::host
#pragma GCC visibility pop
