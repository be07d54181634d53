// An estimate q of a / c is mended by Markstein's step, q - (q * c - a) * (1 / c), in two multiply-adds. With
// the remainder exact, that errs by less than the quotient's distance from any midpoint between floats. Taken
// this way round, it also keeps the sign of a zero.
#include "codegen/llvm/division.h"

#include <llvm/IR/PatternMatch.h>

#include <limits>

#include "codegen/analysis/constant_divisor.h"

namespace lanewise::codegen {
namespace {

using llvm::Value;
using Kind = ConstantDivisor::Kind;

Value* like(Value* model, float value) { return llvm::ConstantFP::get(model->getType(), value); }

Value* divide_by_whole(Builder& builder, Value* a, const ConstantDivisor& divisor) {
  float weight = 1 / divisor.value;
  Value* estimate = builder.CreateFMul(a, like(a, weight));
  Value* excess = builder.CreateFMA(estimate, like(a, divisor.value), builder.CreateFNeg(a));
  if (divisor.kind == Kind::even) {
    // Rounded to 22 bits below the least subnormal, the correction of a tie is exactly half of that.
    constexpr float scale = 0x1p22F;
    excess = builder.CreateFMul(excess, like(a, weight * scale));
    weight = 1 / scale;
  }
  // An infinite dividend leaves NaN, and any number in its place will do.
  excess = builder.CreateMinimumNum(excess, like(a, std::numeric_limits<float>::max()));
  return builder.CreateFMA(excess, like(a, -weight), estimate);
}

/// Only a small dividend needs the step, and so has room to be scaled until its remainder cannot underflow.
Value* divide_by_fraction(Builder& builder, Value* a, const ConstantDivisor& divisor) {
  constexpr float scale = 0x1p64F;
  Value* estimate = builder.CreateFMA(a, like(a, divisor.head), builder.CreateFMul(a, like(a, divisor.tail)));
  Value* excess =
      builder.CreateFMA(estimate, like(a, divisor.value * scale), builder.CreateFMul(a, like(a, -scale)));
  Value* mended = builder.CreateFMA(excess, like(a, -1 / divisor.value / scale), estimate);
  Value* is_small = builder.CreateFCmpOLT(builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a), like(a, 1));
  return builder.CreateSelect(is_small, mended, estimate);
}

}  // namespace

Value* divide_floats(Builder& builder, Value* a, Value* b) {
  const llvm::APFloat* known = nullptr;
  const bool is_known = b->getType()->getScalarType()->isFloatTy() &&
                        llvm::PatternMatch::match(b, llvm::PatternMatch::m_APFloat(known));
  const std::optional<ConstantDivisor> divisor =
      is_known ? analyse_divisor(known->convertToFloat()) : std::nullopt;
  if (!divisor) return builder.CreateFDiv(a, b);
  if (known->isNegative()) a = builder.CreateFNeg(a);
  if (divisor->kind == Kind::power_of_two) return builder.CreateFMul(a, like(a, 1 / divisor->value));
  return divisor->kind == Kind::fraction ? divide_by_fraction(builder, a, *divisor)
                                         : divide_by_whole(builder, a, *divisor);
}

}  // namespace lanewise::codegen
