#include "tests/fuzz/problems/arithmetic.h"

#include <algorithm>

namespace lanewise::fuzz {
namespace {

/// Whether Lanewise simplified away the last operation, as in x * 1, or the last on a side of a select.
bool has_vanished(const Term& x) {
  if (x->is_literal || (x->op == Op::Cast && x->operands[0]->is_literal)) return false;
  const ir::Expr& built = x->expr.node();
  const auto is_all_that_is_left = [&](const Term& operand) { return operand->expr.node() == built; };
  if (built->op == Op::Const || std::ranges::any_of(x->operands, is_all_that_is_left)) return true;
  return x->op == Op::Select && (has_vanished(x->operands[1]) || has_vanished(x->operands[2]));
}

bool holds_narrow_product(const Term& x) {
  if (x->op == Op::Load || x->op == Op::Reduce) return false;
  const bool multiplies = x->op == Op::Mul || x->op == Op::Pow;
  return (multiplies && size_of(x->type) < 4) || std::ranges::any_of(x->operands, holds_narrow_product);
}

/// A sum refuses a product that may wrap in 8 or 16 bits, unless it is used as bits.
Term fit_to_sum(const Term& x) { return holds_narrow_product(x) ? fuzz::binary(Op::Xor, x, 1) : x; }

}  // namespace

Term Arithmetic::shrink(const Term& x) const {
  return is_float(type_) ? x - 8 * fuzz::unary(Op::Floor, x * 0.125) - 3 : x;
}

Term Arithmetic::literal() {
  if (!is_float(type_) || stays_whole_ || random_.percent(25))
    return random_.between(is_unsigned(type_) ? 0 : -3, 5);
  return random_.one_of({0.7, 0.7, -0.1, 1.0 / 3, 2.5, 1e-3, -1.9, -0.0});
}

Term Arithmetic::float_function(const Term& x) {
  const Op op =
      random_.one_of({Op::Floor, Op::Ceil, Op::Round, Op::Sqrt, Op::Sqrt, Op::Rsqrt, Op::Exp, Op::Exp,
                      Op::Exp2, Op::Log, Op::Log2, Op::Sin, Op::Cos, Op::Tanh, Op::Erf, Op::Pow});
  const bool needs_positive = op == Op::Sqrt || op == Op::Rsqrt || op == Op::Log || op == Op::Log2;
  Term argument = stays_whole_ ? shrink(x) : x;
  if (op == Op::Pow || (needs_positive && random_.percent(85)))
    argument = fuzz::unary(Op::Abs, argument) + 0.5;
  const bool is_fast = (op == Op::Exp || op == Op::Exp2 || op == Op::Tanh) && random_.percent(25);
  const Term result = op == Op::Pow ? fuzz::binary(op, argument, random_.one_of({1.7, -0.3}))
                      : is_fast     ? approximate(op, argument)
                                    : fuzz::unary(op, argument);
  return stays_whole_ ? fuzz::unary(Op::Round, 3 * result) : result;
}

Term Arithmetic::round_trip(const Term& x) {
  return convert(cast(x, random_.one_of({i8, u8, i16, u32, i64, u64, bool_, f16, bf16, f32})));
}

Term Arithmetic::unary(const Term& x) {
  switch (random_.below(7)) {
    case 0:
      return x + literal();
    case 1:
    case 2:
      return x * literal();
    case 3:
      if (random_.percent(30)) return clamp(x, 1, 6);
      return fuzz::unary(is_unsigned(type_) ? Op::Not : random_.one_of({Op::Neg, Op::Abs}), x);
    case 4:
      return round_trip(x);
    default:
      return is_float(type_) ? float_function(x) : integer_operation(x, literal());
  }
}

Term Arithmetic::integer_operation(const Term& a, const Term& b) {
  if (random_.percent(8)) return fuzz::binary(Op::Pow, a, b % 23 + 1);
  return fuzz::binary(random_.one_of({Op::Div, Op::Mod, Op::And, Op::Or, Op::Xor, Op::Shl, Op::Shr}), a, b);
}

Term Arithmetic::condition(const Term& a, const Term& b) {
  switch (random_.below(4)) {
    case 0:
      return a > 1 && b <= 2;
    case 1:
      return fuzz::unary(Op::Not, equal(a, 0)) || b > 0;
    default:
      return fuzz::binary(random_.one_of({Op::Lt, Op::Lt, Op::Le, Op::Ne}), a, b);
  }
}

Term Arithmetic::binary(const Term& a, const Term& b) {
  switch (random_.below(12)) {
    case 0:
    case 1:
      return a * b;
    case 2:
      return fuzz::binary(random_.one_of({Op::Min, Op::Max}), a, b);
    case 3:
      return select(condition(a, b), a, b);
    case 4:
      return is_float(type_) ? fuzz::binary(random_.one_of({Op::FMin, Op::FMax}), a, b)
                             : integer_operation(a, b);
    case 5:
      return a * literal() + b;
    case 6:
      return is_float(type_) ? fma(a, literal(), b) : integer_operation(a, b);
    case 7:
      return is_float(type_) && !stays_whole_ ? a / b : a - b;
    case 8:
      return a - b;
    default:
      return a + b;
  }
}

Term Arithmetic::sum(const Term& x, const Axes& axes, const std::optional<Term>& where) {
  if (is_float(type_)) {
    // Whether such a term is a product, and fuses, is not defined.
    return fuzz::reduce(Op::Add, has_vanished(x) ? x + 2 : x, axes, where);
  }
  return convert(fuzz::reduce(Op::Add, fit_to_sum(x), axes, where));
}

Term Arithmetic::dot(const Term& a, const Term& b, const Axes& axes) {
  if (size_of(type_) >= 4) return sum(a * b, axes);
  return convert(fuzz::reduce(Op::Add, cast(fit_to_sum(a), i32) * cast(fit_to_sum(b), i32), axes));
}

Term Arithmetic::reduce(const Term& x, const Axes& axes, const std::optional<Term>& where) {
  const Op extreme = random_.one_of({Op::Min, Op::Max});
  switch (random_.below(10)) {
    case 0: {  // powers of two, or odd integers, so that the product keeps something of each term
      const Term factor = is_float(type_)
                              ? convert(select(x > 2, 2, select(x < 0, -1, 1)))
                              : fuzz::binary(Op::Or, cast(x, size_of(type_) < 4 ? i32 : type_), 1);
      return convert(fuzz::reduce(Op::Mul, factor, axes, where));
    }
    case 1:
    case 2:
    case 3:
      return fuzz::reduce(extreme, x, axes, where);
    case 4:
      if (!is_float(type_)) return convert(fuzz::reduce(Op::Add, x > 1, axes, where));
      return fuzz::reduce(extreme == Op::Min ? Op::FMin : Op::FMax, x, axes, where);
    case 5:
      return convert(position_of(extreme, x, axes, where));
    default:
      return sum(x, axes, where);
  }
}

}  // namespace lanewise::fuzz
