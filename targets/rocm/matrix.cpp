#include "targets/rocm/matrix.h"

#include <llvm/IR/Intrinsics.h>

namespace lanewise::targets::rocm {

using codegen::Values;
using llvm::Value;

Values MatrixUnit::multiply(const ir::MatrixMultiply& statement, const Values& totals, const Values& a,
                            const Values& b) {
  const MatrixInstruction& instruction = *statement.instruction;
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID("llvm.amdgcn." + instruction.name);
  const bool is_wmma = instruction.name.starts_with("wmma");
  llvm::Type* operand =
      !is_wmma ? llvm::Intrinsic::getType(builder_.getContext(), id)->getParamType(0)
      : instruction.operand == i8
          ? llvm::FixedVectorType::get(builder_.getInt32Ty(), a.size())
          : llvm::FixedVectorType::get(
                instruction.operand == f16 ? builder_.getHalfTy() : builder_.getInt16Ty(), 2 * a.size());
  Values operands = {builder_.CreateBitCast(codegen::vector_of(builder_, a), operand),
                     builder_.CreateBitCast(codegen::vector_of(builder_, b), operand),
                     codegen::vector_of(builder_, totals)};
  llvm::Type* result = operands[2]->getType();
  if (!is_wmma) {
    operands.resize(6, builder_.getInt32(0));  // no broadcasts between lanes
  } else if (instruction.operand == i8) {
    // Both are signed, and the sum wraps.
    operands = {builder_.getTrue(), operands[0], builder_.getTrue(),
                operands[1],        operands[2], builder_.getFalse()};
  }
  Value* sums = builder_.CreateIntrinsic(result, id, operands);
  Values values;
  for (size_t n = 0; n < totals.size(); ++n) values.push_back(builder_.CreateExtractElement(sums, n));
  return values;
}

}  // namespace lanewise::targets::rocm
