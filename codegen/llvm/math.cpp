#include "codegen/llvm/math.h"

#include <limits>
#include <numbers>

namespace lanewise::codegen {
namespace {

using llvm::Value;

constexpr double log2_e = std::numbers::log2e;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// The polynomials are minimax fits of the error in the result, highest power first.
class Formulas {
 public:
  Formulas(Builder& builder, const MathUnit& unit) : builder_(builder), unit_(unit) {}

  /// 2^n * 2^(x log2(e) - n), with n the nearest integer in [-126, 126]. What is left over carries the result
  /// on to subnormals, zero or infinity.
  Value* exp(Value* x) {
    constexpr double rounder = 0x1.8p23;  // a sum with it is an integer, held in the low bits
    Value* position = saturate(fma(x, number(log2_e / 252), number(0.5)));
    Value* biased = fma(position, number(252), number(rounder + 1));
    Value* minus_n = builder_.CreateFSub(number(rounder + 127), biased);
    constexpr auto head = static_cast<float>(log2_e);
    Value* rest = fma(x, number(log2_e - head), fma(x, number(head), minus_n));
    return builder_.CreateFMul(unit_.exp2(rest), from_bits(builder_.CreateShl(bits(biased), 23)));
  }

  /// With x = 2^e * (1 + f), and 1 + f between sqrt(1/2) and sqrt(2).
  Value* log(Value* x, bool base_two) {
    Value* subnormal = builder_.CreateFCmpOLT(x, number(0x1p-126));
    Value* normal = bits(builder_.CreateSelect(subnormal, builder_.CreateFMul(x, number(0x1p23)), x));
    Value* exponent =
        builder_.CreateAnd(builder_.CreateSub(normal, builder_.getInt32(0x3f3504f3)), 0xff800000U);
    Value* f = builder_.CreateFSub(from_bits(builder_.CreateSub(normal, exponent)), number(1));
    Value* e = fma(builder_.CreateSIToFP(exponent, x->getType()), number(0x1p-23),
                   builder_.CreateSelect(subnormal, number(-23), number(0)));
    Value* tail = polynomial(f, {-0.0762185603, 0.129044935, -0.132429853, 0.141818136, -0.166090816,
                                 0.200019747, -0.250015825, 0.333333254, -0.499999881});
    Value* log_m = fma(builder_.CreateFMul(tail, f), f, f);
    Value* result = base_two ? fma(log_m, number(log2_e), e) : fma(e, number(std::numbers::ln2), log_m);

    // x * inf + inf is NaN for a negative x or a NaN, and inf for inf.
    Value* ordinary = builder_.CreateICmpULT(normal, builder_.getInt32(0x7f800000));
    result = builder_.CreateSelect(ordinary, result, fma(x, number(infinity), number(infinity)));
    return builder_.CreateSelect(builder_.CreateFCmpOEQ(x, number(0)), number(-infinity), result);
  }

  Value* tanh(Value* x) {
    Value* ratio =
        polynomial(builder_.CreateFMul(x, x), {0.0156124718, -0.0522117093, 0.133131146, -0.333325982, 1});
    return odd_function(x, 0.6, builder_.CreateFMul(x, ratio), tanh_from_exp(abs(x)));
  }

  /// Near zero the formula cancels, and x itself is close enough.
  Value* approximate_tanh(Value* x) {
    if (unit_.tanh) return unit_.tanh(x);
    return builder_.CreateSelect(builder_.CreateFCmpOLT(abs(x), number(0x1p-7)), x, tanh_from_exp(x));
  }

  Value* erf(Value* x) {
    Value* tail =
        polynomial(builder_.CreateFMul(x, x), {7.85388256e-05, -0.000801020069, 0.00518832868, -0.0268538129,
                                               0.112835854, -0.37612626, 0.128379166});
    Value* past_one = builder_.CreateFSub(builder_.CreateMinimumNum(abs(x), number(4)), number(1));
    Value* log2_erfc = polynomial(past_one, {0.000188516351, -0.00229226728, 0.013766, -0.059563119,
                                             -1.21644044, -3.80721784, -2.66841674});
    return odd_function(x, 1, fma(tail, x, x), builder_.CreateFSub(number(1), unit_.exp2(log2_erfc)));
  }

 private:
  Value* number(double value) { return llvm::ConstantFP::get(builder_.getFloatTy(), value); }
  Value* bits(Value* x) { return builder_.CreateBitCast(x, builder_.getInt32Ty()); }
  Value* from_bits(Value* x) { return builder_.CreateBitCast(x, builder_.getFloatTy()); }
  Value* abs(Value* x) { return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Value* fma(Value* a, Value* b, Value* c) { return builder_.CreateFMA(a, b, c); }

  Value* saturate(Value* x) {
    if (unit_.saturate) return unit_.saturate(x);
    return builder_.CreateMinimumNum(builder_.CreateMaximumNum(x, number(0)), number(1));
  }

  Value* tanh_from_exp(Value* x) {
    Value* growth = unit_.exp2(builder_.CreateFMul(x, number(2 * log2_e)));
    return fma(unit_.reciprocal(builder_.CreateFAdd(growth, number(1))), number(-2), number(1));
  }

  Value* polynomial(Value* x, std::initializer_list<double> coefficients) {
    Value* sum = nullptr;
    for (const double coefficient : coefficients)
      sum = sum ? fma(sum, x, number(coefficient)) : number(coefficient);
    return sum;
  }

  /// `near` has the sign of x, and serves NaN too. `far` is a magnitude.
  Value* odd_function(Value* x, double boundary, Value* near, Value* far) {
    Value* is_far = builder_.CreateFCmpOGE(abs(x), number(boundary));
    return builder_.CreateSelect(is_far, builder_.CreateCopySign(far, x), near);
  }

  Builder& builder_;
  const MathUnit& unit_;
};

}  // namespace

Value* inline_math(Builder& builder, const MathUnit& unit, ir::Op op, Value* x) {
  if (!x->getType()->isFloatTy()) return nullptr;
  Formulas formulas(builder, unit);
  switch (op) {
    case ir::Op::Exp:
      return formulas.exp(x);
    case ir::Op::Log:
    case ir::Op::Log2:
      return formulas.log(x, op == ir::Op::Log2);
    case ir::Op::Tanh:
      return formulas.tanh(x);
    case ir::Op::Erf:
      return formulas.erf(x);
    default:
      return nullptr;
  }
}

Value* approximate_math(Builder& builder, const MathUnit& unit, ir::Op op, const Values& operands) {
  if (op == ir::Op::Div) return builder.CreateFMul(operands[0], unit.reciprocal(operands[1]));
  return op == ir::Op::Exp2 ? unit.exp2(operands[0]) : Formulas(builder, unit).approximate_tanh(operands[0]);
}

}  // namespace lanewise::codegen
