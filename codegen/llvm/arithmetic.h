#pragma once

#include "codegen/llvm/target.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// The types and lane-wise operations of ir/support/op.h, on scalars and vectors.
class LlvmArithmetic {
 public:
  LlvmArithmetic(LlvmTarget& target, int index_bits)
      : target_(target), builder_(target.builder()), index_bits_(index_bits) {}

  [[nodiscard]] llvm::Type* register_type(ir::Type type) const;
  /// Differs only for bools, which are bytes in memory.
  [[nodiscard]] llvm::Type* memory_type(ir::Type type) const;
  llvm::Value* to_memory(DType type, llvm::Value* value);
  llvm::Value* from_memory(DType type, llvm::Value* value);

  [[nodiscard]] llvm::Value* constant(DType type, ir::Scalar value) const;
  /// The lane-wise node `e`, given the values of its operands.
  llvm::Value* apply(const ir::Expr& e, const Values& operands);
  llvm::Value* convert(llvm::Value* value, DType from, DType to);

 private:
  llvm::Value* apply_to_floats(ir::Op op, const Values& operands);
  llvm::Value* apply_to_integers(const ir::Expr& e, const Values& operands);
  llvm::Value* divide(const ir::Expr& e, llvm::Value* a, llvm::Value* b);
  llvm::Value* shift(const ir::Expr& e, llvm::Value* a, llvm::Value* count);
  llvm::Value* from_bf16(llvm::Value* bits);

  LlvmTarget& target_;
  Builder& builder_;
  int index_bits_;
};

}  // namespace lanewise::codegen
#pragma GCC visibility pop
