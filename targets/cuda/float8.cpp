#include "targets/cuda/float8.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "ir/support/float8.h"

namespace lanewise::targets::cuda {
namespace {

using llvm::Value;

/// `convert` takes a vector of two, and gives one.
Value* pair_by_pair(codegen::Builder& builder, Value* value, llvm::function_ref<Value*(Value*)> convert) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  if (vector == nullptr)
    return builder.CreateExtractElement(convert(builder.CreateVectorSplat(2, value)), uint64_t{0});
  codegen::Values pairs;
  for (int lane = 0; lane < static_cast<int>(vector->getNumElements()); lane += 2)
    pairs.push_back(convert(builder.CreateShuffleVector(value, {lane, lane + 1})));
  return pairs.size() == 1 ? pairs[0] : llvm::concatenateVectors(builder, pairs);
}

}  // namespace

Value* widen_float8(codegen::Builder& builder, DType type, Value* bits) {
  const auto id =
      type == f8e4m3 ? llvm::Intrinsic::nvvm_e4m3x2_to_f16x2_rn : llvm::Intrinsic::nvvm_e5m2x2_to_f16x2_rn;
  return pair_by_pair(builder, bits, [&](Value* pair) {
    return builder.CreateFPExt(
        builder.CreateIntrinsic(id, {}, {builder.CreateBitCast(pair, builder.getInt16Ty())}),
        pair->getType()->getWithNewType(builder.getFloatTy()));
  });
}

Value* narrow_to_float8(codegen::Builder& builder, DType type, Value* value) {
  // The instruction saturates, at the code just below that for overflow. A tie rounds to the even one of
  // those.
  const ir::Float8Format format = ir::format_of(type);
  const double largest = format.decode(format.overflow - 1),
               tie = largest + (largest - format.decode(format.overflow - 2)) / 2;
  const auto overflows = format.overflow % 2 == 0 ? llvm::CmpInst::FCMP_OGE : llvm::CmpInst::FCMP_OGT;
  const auto id =
      type == f8e4m3 ? llvm::Intrinsic::nvvm_ff_to_e4m3x2_rn : llvm::Intrinsic::nvvm_ff_to_e5m2x2_rn;
  return pair_by_pair(builder, value, [&](Value* pair) {
    const auto element = [&](uint64_t lane) { return builder.CreateExtractElement(pair, lane); };
    const auto carry = [&](uint64_t lane) {
      Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, element(lane));
      return builder.CreateSelect(
          builder.CreateFCmp(overflows, size, llvm::ConstantFP::get(size->getType(), tie)),
          builder.getInt16(1 << (8 * lane)), builder.getInt16(0));
    };
    Value *high = element(1), *bits = builder.CreateIntrinsic(id, {}, {high, element(0)});
    for (const uint64_t lane : {0, 1}) bits = builder.CreateAdd(bits, carry(lane));
    return builder.CreateBitCast(bits, pair->getType()->getWithNewType(builder.getInt8Ty()));
  });
}

}  // namespace lanewise::targets::cuda
