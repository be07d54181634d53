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

  Value* exp(Value* x) {
    constexpr auto head = static_cast<float>(log2_e);
    return exp2_in_parts(x, log2_e, [&](Value* minus_n) {
      return fma(x, number(log2_e - head), fma(x, number(head), minus_n));
    });
  }

  /// A series near zero, where exp(x) - 1 would cancel.
  Value* expm1(Value* x) {
    Value* tail = polynomial(x, {1 / 3628800.0, 1 / 362880.0, 1 / 40320.0, 1 / 5040.0, 1 / 720.0, 1 / 120.0,
                                 1 / 24.0, 1 / 6.0, 0.5});
    Value* near = builder_.CreateCopySign(fma(builder_.CreateFMul(tail, x), x, x), x);
    return builder_.CreateSelect(builder_.CreateFCmpOLT(abs(x), number(1)), near,
                                 builder_.CreateFSub(exp(x), number(1)));
  }

  Value* log(Value* x, bool base_two) {
    const auto [e, f, is_ordinary] = split(x);
    Value* log_m = log_near_one(f);
    Value* result = base_two ? fma(log_m, number(log2_e), e) : fma(e, number(std::numbers::ln2), log_m);
    return with_special_logarithms(x, is_ordinary, result);
  }

  /// The exponent is that of 1 + x, and the fraction comes from x itself, with no rounding.
  Value* log1p(Value* x) {
    Value* sum = builder_.CreateFAdd(x, number(1));
    Value* exponent = exponent_of(bits(sum));
    Value* quarter_scale = from_bits(builder_.CreateSub(bits(number(4)), exponent));
    Value* f = fma(builder_.CreateFMul(x, number(0.25)), quarter_scale,
                   fma(quarter_scale, number(0.25), number(-1)));
    Value* e = builder_.CreateSIToFP(exponent, x->getType());
    Value* result = fma(e, number(std::numbers::ln2 * 0x1p-23), log_near_one(f));
    result = with_special_logarithms(sum, is_finite_and_positive(bits(sum)), result);
    return builder_.CreateSelect(builder_.CreateFCmpOLT(abs(x), number(0x1p-24)), x, result);
  }

  /// 2^(y log2|x|), with the logarithm and the product each carried in two floats.
  Value* pow(Value* x, Value* y) {
    Builder& b = builder_;
    const auto [high, low] = long_log2(abs(x));
    Value* product = b.CreateFMul(y, high);
    Value* error = fma(y, low, fma(y, high, b.CreateFNeg(product)));
    error = b.CreateSelect(b.CreateFCmpOLT(abs(product), number(200)), error, number(0));
    Value* size = exp2_in_parts(
        product, 1, [&](Value* minus_n) { return b.CreateFAdd(b.CreateFAdd(product, minus_n), error); });
    size = b.CreateSelect(b.CreateOr(b.CreateFCmpOEQ(y, number(0)), b.CreateFCmpOEQ(abs(x), number(1))),
                          number(1), size);

    const auto is_whole = [&](Value* value) {
      return b.CreateFCmpOEQ(b.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, value), value);
    };
    Value* is_odd = b.CreateAnd(is_whole(y), b.CreateNot(is_whole(b.CreateFMul(y, number(0.5)))));
    Value* is_negative = b.CreateAnd(b.CreateFCmpOLT(x, number(0)), b.CreateFCmpOGT(x, number(-infinity)));
    return b.CreateSelect(b.CreateAnd(is_negative, b.CreateNot(is_whole(y))),
                          number(std::numeric_limits<double>::quiet_NaN()),
                          b.CreateSelect(is_odd, b.CreateCopySign(size, x), size));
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
  /// x = 2^e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  struct Split {
    Value *e, *f, *is_ordinary;
  };

  Value* exponent_of(Value* normal) {
    return builder_.CreateAnd(builder_.CreateSub(normal, builder_.getInt32(0x3f3504f3)), 0xff800000U);
  }
  Value* is_finite_and_positive(Value* word) {
    return builder_.CreateICmpULT(word, builder_.getInt32(0x7f800000));
  }

  Split split(Value* x) {
    Value* subnormal = builder_.CreateFCmpOLT(x, number(0x1p-126));
    Value* normal = bits(builder_.CreateSelect(subnormal, builder_.CreateFMul(x, number(0x1p23)), x));
    Value* exponent = exponent_of(normal);
    Value* f = builder_.CreateFSub(from_bits(builder_.CreateSub(normal, exponent)), number(1));
    Value* e = fma(builder_.CreateSIToFP(exponent, x->getType()), number(0x1p-23),
                   builder_.CreateSelect(subnormal, number(-23), number(0)));
    return {e, f, is_finite_and_positive(normal)};
  }

  Value* log_near_one(Value* f) {
    Value* tail = polynomial(f, {-0.0762185603, 0.129044935, -0.132429853, 0.141818136, -0.166090816,
                                 0.200019747, -0.250015825, 0.333333254, -0.499999881});
    return fma(builder_.CreateFMul(tail, f), f, f);
  }

  /// x * inf + inf is NaN for a negative x or a NaN, and inf for inf.
  Value* with_special_logarithms(Value* x, Value* is_ordinary, Value* result) {
    result = builder_.CreateSelect(is_ordinary, result, fma(x, number(infinity), number(infinity)));
    return builder_.CreateSelect(builder_.CreateFCmpOEQ(x, number(0)), number(-infinity), result);
  }

  /// A sum of two floats, from log2(1 + f) = 2 / ln 2 * (s + s^3 / 3 + ...), where s = f / (2 + f).
  std::pair<Value*, Value*> long_log2(Value* x) {
    Builder& b = builder_;
    constexpr double c = 2 * log2_e;
    constexpr auto c_head = static_cast<float>(c), third_head = static_cast<float>(c / 3);
    const auto error_of = [&](Value* product, Value* left, Value* right) {
      return fma(left, right, b.CreateFNeg(product));
    };
    const auto [e, f, is_ordinary] = split(x);
    Value* inverse = unit_.reciprocal(b.CreateFAdd(f, number(2)));
    Value* s = b.CreateFMul(f, inverse);
    Value* s_low = b.CreateFMul(fma(b.CreateFNeg(s), f, fma(s, number(-2), f)), inverse);
    Value *square = b.CreateFMul(s, s), *cube = b.CreateFMul(square, s),
          *first = b.CreateFMul(s, number(c_head));
    Value* two_terms = fma(cube, number(third_head), first);
    Value* low = fma(cube, number(third_head), b.CreateFSub(first, two_terms));
    low = b.CreateFAdd(low, fma(s, number(c - c_head), error_of(first, s, number(c_head))));
    low = fma(fma(error_of(square, s, s), s, error_of(cube, square, s)), number(third_head), low);
    low = fma(s_low, polynomial(square, {c, c, c}), low);
    low = fma(cube, polynomial(square, {c / 13, c / 11, c / 9, c / 7, c / 5, c / 3 - third_head}), low);
    Value* high = b.CreateFAdd(e, two_terms);
    return {with_special_logarithms(x, is_ordinary, high),
            b.CreateFAdd(b.CreateFAdd(b.CreateFSub(e, high), two_terms), low)};
  }

  /// 2^n * 2^rest(-n), with n the integer in [-126, 126] that is nearest to x * scale. What is left over
  /// carries the result on to subnormals, zero or infinity.
  template <class Rest>
  Value* exp2_in_parts(Value* x, double scale, const Rest& rest) {
    constexpr double rounder = 0x1.8p23;  // a sum with it is an integer, held in the low bits
    Value* position = saturate(fma(x, number(scale / 252), number(0.5)));
    Value* biased = fma(position, number(252), number(rounder + 1));
    Value* power = unit_.exp2(rest(builder_.CreateFSub(number(rounder + 127), biased)));
    return builder_.CreateFMul(power, from_bits(builder_.CreateShl(bits(biased), 23)));
  }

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

Value* inline_math(Builder& builder, const MathUnit& unit, ir::Op op, const Values& operands) {
  Value* x = operands[0];
  if (!x->getType()->isFloatTy()) return nullptr;
  Formulas formulas(builder, unit);
  switch (op) {
    case ir::Op::Exp:
      return formulas.exp(x);
    case ir::Op::Log:
    case ir::Op::Log2:
      return formulas.log(x, op == ir::Op::Log2);
    case ir::Op::Expm1:
      return formulas.expm1(x);
    case ir::Op::Log1p:
      return formulas.log1p(x);
    case ir::Op::Pow:
      return formulas.pow(x, operands[1]);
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
