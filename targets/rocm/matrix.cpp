#include "targets/rocm/matrix.h"

#include <llvm/IR/Intrinsics.h>

namespace lanewise::targets::rocm {

using codegen::Values;
using llvm::Value;

namespace {

/// By the MFMA that takes one f32 from each lane: once for each of the 16-bit elements that a lane holds.
Value* multiply_widened(codegen::Builder& builder, llvm::Intrinsic::ID id, DType type, Value* sums,
                        const Values& a, const Values& b) {
  const auto element = [&](const Values& words, size_t n) {
    Value* pair = builder.CreateBitCast(words[n / 2], llvm::FixedVectorType::get(builder.getInt16Ty(), 2));
    Value* bits = builder.CreateExtractElement(pair, n % 2);
    return type == f16
               ? builder.CreateFPExt(builder.CreateBitCast(bits, builder.getHalfTy()), builder.getFloatTy())
               : builder.CreateBitCast(builder.CreateShl(builder.CreateZExt(bits, builder.getInt32Ty()), 16),
                                       builder.getFloatTy());
  };
  Value* none = builder.getInt32(0);
  for (size_t n = 0; n < 2 * a.size(); ++n)
    sums = builder.CreateIntrinsic(id, {element(a, n), element(b, n), sums, none, none, none});
  return sums;
}

Values lanes_of(codegen::Builder& builder, Value* vector) {
  Values lanes(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
  for (size_t n = 0; n < lanes.size(); ++n) lanes[n] = builder.CreateExtractElement(vector, n);
  return lanes;
}

}  // namespace

Values MatrixUnit::multiply(const ir::MatrixMultiply& statement, const Values& totals, const Values& a,
                            const Values& b) {
  const MatrixInstruction& instruction = *statement.instruction;
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID("llvm.amdgcn." + instruction.name);
  if (llvm::StringRef(instruction.name).ends_with("f8f6f4")) {
    // Constant scales of 0 select the form that has none.
    Value *format = builder_.getInt32(instruction.a.type == f8e5m2 ? 1 : 0), *none = builder_.getInt32(0);
    Value* sums = codegen::vector_of(builder_, totals);
    return lanes_of(
        builder_, builder_.CreateIntrinsic(sums->getType(), id,
                                           {codegen::vector_of(builder_, a), codegen::vector_of(builder_, b),
                                            sums, format, format, none, none, none, none}));
  }
  const bool is_wmma = instruction.name.starts_with("wmma");
  llvm::Type* operand =
      !is_wmma ? llvm::Intrinsic::getType(builder_.getContext(), id)->getParamType(0)
      : size_of(instruction.a.type) == 1
          ? llvm::FixedVectorType::get(builder_.getInt32Ty(), a.size())
          : llvm::FixedVectorType::get(
                instruction.a.type == f16 ? builder_.getHalfTy() : builder_.getInt16Ty(), 2 * a.size());
  if (operand->isFloatTy() && instruction.a.type != f32) {
    return lanes_of(builder_, multiply_widened(builder_, id, instruction.a.type,
                                               codegen::vector_of(builder_, totals), a, b));
  }
  // A row of the table may stand for several instructions, which take the words in turn.
  const size_t words = operand->getPrimitiveSizeInBits() / a[0]->getType()->getPrimitiveSizeInBits();
  Value* sums = codegen::vector_of(builder_, totals);
  for (size_t first = 0; first < a.size(); first += words) {
    const auto part = [&](const Values& all) {
      const auto own = std::span(all).subspan(first, words);
      return builder_.CreateBitCast(codegen::vector_of(builder_, {own.begin(), own.end()}), operand);
    };
    Values operands = {part(a), part(b), sums};
    if (!is_wmma) {
      operands.resize(6, builder_.getInt32(0));  // no broadcasts between lanes
    } else if (instruction.a.type == i8) {
      // Both are signed, and the sum wraps.
      operands = {builder_.getTrue(), operands[0], builder_.getTrue(),
                  operands[1],        operands[2], builder_.getFalse()};
    }
    sums = builder_.CreateIntrinsic(sums->getType(), id, operands);
  }
  return lanes_of(builder_, sums);
}

}  // namespace lanewise::targets::rocm
