#include "dsl/language/expr.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "dsl/language/promotion.h"
#include "dsl/language/size_checks.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace lanewise {
namespace {

using dsl::arithmetic_type;
using dsl::checked;
using dsl::coerce;
using dsl::combine;
using dsl::common_type;
using dsl::evaluate_in;
using ir::Op;

bool is_constant_literal(const Expr& x) { return x.is_literal() && x.node()->op == Op::Const; }

Expr apply(Op op, DType type, const Expr& x) {
  return evaluate_in(type, {x}, [=](const ir::Exprs& operands) { return ir::unary(op, operands[0]); });
}

/// Unlike a cast, it leaves the width open.
Expr converted(const Expr& x, DType type) {
  return evaluate_in(type, {x}, [](const ir::Exprs& operands) { return operands[0]; });
}

Expr compare(Op op, const Expr& a, const Expr& b) {
  DType type = arithmetic_type(common_type(a, b, name_of(op)));
  const auto overflows = [&](const Expr& x) { return x.is_literal() && !dsl::literal_fits(x, type); };
  if (type != u64 && (overflows(a) || overflows(b))) type = i64;
  if (overflows(a) != overflows(b) && is_constant_literal(overflows(a) ? a : b)) {
    // No type holds both sides: the literal is below every u64, or above every i64.
    const int64_t side = type == u64 ? -1 : 1;
    return checked(overflows(a) ? ir::binary(op, side, 0) : ir::binary(op, 0, side));
  }
  return evaluate_in(type, {a, b},
                     [=](const ir::Exprs& sides) { return ir::binary(op, sides[0], sides[1]); });
}

Expr logical(Op op, const Expr& a, const Expr& b, std::string_view use) {
  dsl::as_condition(a, use);
  dsl::as_condition(b, use);
  return combine(op, a, b, [](DType type) { return type; });
}

[[noreturn]] void refuse_truth_value(const Expr& x) {
  throw DefinitionError(
      fmt::format("{} has no truth value until the kernel runs. Use select(condition, a, b) instead of `if`, "
                  "and join conditions "
                  "with & | ~ in Python or && || ! in C++: write (0 <= y) & (y < H), not 0 <= y < H",
                  ir::brief(x.node())));
}

/// C++ reads 0 <= y < H as (0 <= y) < H, which nobody means.
Expr unchained(const Expr& left, const Expr& right) {
  const Op op = left.node()->op;
  if (left.dtype() == bool_ && right.dtype() != bool_ && (ir::is_comparison(op) || op == Op::Const))
    refuse_truth_value(left);
  return left;
}

DType integer_type(const Expr& a, const Expr& b, Op op) {
  const DType type = common_type(a, b, name_of(op));
  if (!is_float(type)) return type;
  throw DefinitionError(
      fmt::format("'{}' needs integers or conditions, not {}; comparisons on either side of it need "
                  "parentheses",
                  name_of(op), name_of(type)));
}

Expr bitwise(Op op, const Expr& a, const Expr& b) {
  integer_type(a, b, op);
  return combine(op, a, b, [](DType type) { return type; });
}

Expr shift(Op op, const Expr& a, const Expr& b) {
  if (integer_type(a, b, op) != DType::index) return combine(op, a, b);
  const auto count = b.is_literal() ? ir::as_integer(b.node()) : std::nullopt;
  if (!count || *count < 0 || *count > 40) return combine(op, cast(a, i64), b);
  return combine(op == Op::Shl ? Op::Mul : Op::Div, a, int64_t{1} << *count);
}

bool on_floats(const Expr& a, const Expr& b) {
  return is_float(a.node()->dtype()) || is_float(b.node()->dtype());
}

Expr real_function(Op op, const Expr& x) {
  if (is_constant_literal(x)) return checked(ir::unary(op, coerce(x, f64)), true);
  return apply(op, dsl::real_type(x.dtype()), x);
}

/// What a whole quotient leaves, with one rounding. None leaves all, even of an infinite divisor.
Expr left_by(const Expr& quotient, const Expr& a, const Expr& b) {
  const Expr rest = fma(-quotient, b, a);
  return select(quotient == 0, rest.is_literal() ? a : converted(a, rest.dtype()), rest);
}

Expr toward(const Expr& divisor, const Expr& rest) { return select(divisor < 0, -rest, rest); }

/// The floor of the rounded quotient may be one off either way, which the sign of what it leaves shows.
Expr float_quotient(const Expr& a, const Expr& b) {
  const Expr guess = floor(a / b);
  const auto leaves = [&](const Expr& quotient) { return toward(b, left_by(quotient, a, b)); };
  return select(leaves(guess) < 0, guess - 1, select(leaves(guess + 1) >= 0, guess + 1, guess));
}

/// A quotient too large for its type to count in ones can be further off, and then the result is NaN.
Expr float_remainder(const Expr& a, const Expr& b) {
  const Expr rest = left_by(floor(a / b), a, b), toward_b = toward(b, rest);
  const Expr corrected = select(toward_b < 0, rest + b, select(toward_b >= abs(b), rest - b, rest));
  return select(toward_b >= -abs(b) && toward_b < 2 * abs(b), corrected, NAN);
}

Expr rounding(Op op, const Expr& x) { return is_float(x.dtype()) ? real_function(op, x) : x; }

Expr real_function(Op op, const Expr& a, const Expr& b) {
  if (is_constant_literal(a) && is_constant_literal(b))
    return checked(ir::binary(op, coerce(a, f64), coerce(b, f64)), true);
  const Expr real = is_float(a.dtype()) || is_float(b.dtype()) ? a : converted(a, f32);
  return combine(op, real, b, dsl::real_type);
}

Expr count_bits(Op op, const Expr& x) {
  if (is_integer(x.dtype())) return checked(ir::unary(op, dsl::as_data(x)));
  throw DefinitionError(fmt::format("{} needs an integer, but {} is {}; bitcast or cast it", name_of(op),
                                    x.str(), name_of(x.dtype())));
}

Expr sign_function(Op op, const Expr& x) {
  if (is_constant_literal(x)) return checked(ir::unary(op, coerce(x, is_float(x.dtype()) ? f64 : i64)), true);
  return apply(op, arithmetic_type(x.is_literal() ? x.dtype() : x.node()->dtype()), x);
}

}  // namespace

DType Expr::dtype() const {
  const DType type = node_->dtype();
  if (!is_literal_) return type == DType::index ? i64 : type;
  return is_float(type)                  ? f32
         : dsl::literal_fits(*this, i32) ? i32
         : dsl::literal_fits(*this, i64) ? i64
                                         : u64;
}

std::string Expr::str() const {
  if (!is_literal_ || node_->op != Op::Const) return ir::to_string(node_);
  if (node_->dtype() == u64) return fmt::to_string(static_cast<uint64_t>(node_->value.integer));
  return is_float(node_->dtype()) ? fmt::to_string(node_->value.real) : fmt::to_string(node_->value.integer);
}

Expr::operator bool() const { refuse_truth_value(*this); }

Expr operator+(const Expr& a, const Expr& b) { return combine(Op::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return combine(Op::Sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return combine(Op::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return combine(Op::Div, a, b); }
Expr operator%(const Expr& a, const Expr& b) {
  return on_floats(a, b) ? float_remainder(a, b) : combine(Op::Mod, a, b);
}
Expr true_divide(const Expr& a, const Expr& b) {
  if (on_floats(a, b)) return a / b;
  return is_constant_literal(a) ? Expr(coerce(a, f64), true) / b : converted(a, f32) / b;
}
Expr floor_divide(const Expr& a, const Expr& b) { return on_floats(a, b) ? float_quotient(a, b) : a / b; }
Expr operator-(const Expr& a) { return sign_function(Op::Neg, a); }

Expr operator<(const Expr& a, const Expr& b) { return compare(Op::Lt, unchained(a, b), b); }
Expr operator<=(const Expr& a, const Expr& b) { return compare(Op::Le, unchained(a, b), b); }
Expr operator>(const Expr& a, const Expr& b) { return compare(Op::Lt, b, unchained(a, b)); }
Expr operator>=(const Expr& a, const Expr& b) { return compare(Op::Le, b, unchained(a, b)); }
Expr operator==(const Expr& a, const Expr& b) { return compare(Op::Eq, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return compare(Op::Ne, a, b); }

Expr operator&&(const Expr& a, const Expr& b) { return logical(Op::And, a, b, "'&&'"); }
Expr operator||(const Expr& a, const Expr& b) { return logical(Op::Or, a, b, "'||'"); }
Expr operator!(const Expr& a) {
  dsl::as_condition(a, "'!'");
  return apply(Op::Not, bool_, a);
}
Expr operator&(const Expr& a, const Expr& b) { return bitwise(Op::And, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return bitwise(Op::Or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return bitwise(Op::Xor, a, b); }
Expr operator~(const Expr& a) {
  return integer_type(a, a, Op::Not) == bool_ ? !a : sign_function(Op::Not, a);
}
Expr operator<<(const Expr& a, const Expr& b) { return shift(Op::Shl, a, b); }
Expr operator>>(const Expr& a, const Expr& b) { return shift(Op::Shr, a, b); }

Expr cast(const Expr& x, DType dtype) {
  if (dtype == DType::index)
    throw DefinitionError("cast needs a type that a tensor can hold; any integer can index");
  if (x.wide().defined() && size_of(dtype) == 8) return checked(dsl::widened(x, dtype));
  return checked(x.is_literal() && dsl::literal_fits(x, dtype) ? coerce(x, dtype)
                                                               : ir::cast(dtype, x.node()));
}

Expr bitcast(const Expr& x, DType dtype) {
  const DType from = x.dtype();
  if (size_of(from) == size_of(dtype) && from != bool_ && dtype != bool_ && dtype != DType::index)
    return checked(ir::bitcast(dtype, dsl::as_data(x)));
  throw DefinitionError(fmt::format(
      "bitcast needs two types of numbers of one size, but {} is {} and the other is {}; cast it first",
      ir::brief(x.node()), name_of(from), name_of(dtype)));
}

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  const DType type = common_type(a, b, "select");
  const ir::Expr narrow = dsl::as_condition(condition, "select"), wide = dsl::widened(condition, bool_);
  if (!a.is_literal() || !b.is_literal()) {
    return evaluate_in(type, {a, b}, [&](const ir::Exprs& sides) {
      return ir::select(sides[0]->dtype() == f64 ? wide : narrow, sides[0], sides[1]);
    });
  }
  const auto side = [&](const Expr& x) { return coerce(Expr(x.node(), true), type); };
  const ir::Expr node = checked(ir::select(narrow, side(a), side(b))).node();
  const ir::Expr wide_node = ir::select(wide, dsl::widened(a, type), dsl::widened(b, type));
  const Expr chosen(node, true, wide_node == node ? ir::Expr() : wide_node);
  constexpr int deepest_literal = 12;  // literals are converted as trees
  return std::max(a.node()->depth, b.node()->depth) > deepest_literal ? dsl::settled(chosen) : chosen;
}

Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return minimum(maximum(x, low), high); }
Expr maximum(const Expr& a, const Expr& b) { return combine(Op::Max, a, b); }
Expr minimum(const Expr& a, const Expr& b) { return combine(Op::Min, a, b); }
Expr fmax(const Expr& a, const Expr& b) { return combine(on_floats(a, b) ? Op::FMax : Op::Max, a, b); }
Expr fmin(const Expr& a, const Expr& b) { return combine(on_floats(a, b) ? Op::FMin : Op::Min, a, b); }
Expr abs(const Expr& x) { return sign_function(Op::Abs, x); }
Expr floor(const Expr& x) { return rounding(Op::Floor, x); }
Expr ceil(const Expr& x) { return rounding(Op::Ceil, x); }
Expr round(const Expr& x) { return rounding(Op::Round, x); }
Expr sqrt(const Expr& x) { return real_function(Op::Sqrt, x); }
Expr rsqrt(const Expr& x) { return real_function(Op::Rsqrt, x); }
Expr exp(const Expr& x) { return real_function(Op::Exp, x); }
Expr exp2(const Expr& x) { return real_function(Op::Exp2, x); }
Expr log(const Expr& x) { return real_function(Op::Log, x); }
Expr log2(const Expr& x) { return real_function(Op::Log2, x); }
Expr sin(const Expr& x) { return real_function(Op::Sin, x); }
Expr cos(const Expr& x) { return real_function(Op::Cos, x); }
Expr tanh(const Expr& x) { return real_function(Op::Tanh, x); }
Expr erf(const Expr& x) { return real_function(Op::Erf, x); }
Expr log1p(const Expr& x) { return real_function(Op::Log1p, x); }
Expr expm1(const Expr& x) { return real_function(Op::Expm1, x); }
Expr tan(const Expr& x) { return real_function(Op::Tan, x); }
Expr asin(const Expr& x) { return real_function(Op::Asin, x); }
Expr acos(const Expr& x) { return real_function(Op::Acos, x); }
Expr atan(const Expr& x) { return real_function(Op::Atan, x); }
Expr sinh(const Expr& x) { return real_function(Op::Sinh, x); }
Expr cosh(const Expr& x) { return real_function(Op::Cosh, x); }
Expr cbrt(const Expr& x) { return real_function(Op::Cbrt, x); }
Expr erfc(const Expr& x) { return real_function(Op::Erfc, x); }
Expr trunc(const Expr& x) { return rounding(Op::Trunc, x); }
Expr atan2(const Expr& y, const Expr& x) { return real_function(Op::Atan2, y, x); }
Expr hypot(const Expr& x, const Expr& y) { return real_function(Op::Hypot, x, y); }
Expr isnan(const Expr& x) { return is_float(x.dtype()) ? compare(Op::Ne, x, x) : false; }
Expr isinf(const Expr& x) { return is_float(x.dtype()) ? abs(x) == INFINITY : false; }
Expr popcount(const Expr& x) { return count_bits(Op::Popcount, x); }
Expr clz(const Expr& x) { return count_bits(Op::Clz, x); }

Expr sigmoid(const Expr& x) {
  const Expr real = x * 1.0, small = exp(-abs(real));
  return select(real < 0, small, 1.0) / (1.0 + small);
}

Expr copysign(const Expr& magnitude, const Expr& sign) {
  const DType type = dsl::real_type((magnitude * 1.0 + sign).dtype());
  return evaluate_in(type, {magnitude, sign}, [](const ir::Exprs& x) {
    const DType bits = x[0]->dtype() == f64 ? i64 : i32;
    return ir::bitcast(x[0]->dtype(), (ir::bitcast(bits, x[0]) && ir::constant(bits, ir::highest(bits))) ||
                                          (ir::bitcast(bits, x[1]) && ir::constant(bits, ir::lowest(bits))));
  });
}

Expr fma(const Expr& a, const Expr& b, const Expr& c) {
  Expr result = a * b + c;
  const DType type = result.dtype();
  if (!is_float(type) || result.is_literal()) return result;
  return evaluate_in(type, {a, b, c}, [](const ir::Exprs& x) { return ir::fma(x[0], x[1], x[2]); });
}

Expr debug_print(const Expr& value, const std::string& label, const std::vector<Expr>& shown,
                 const Expr& when) {
  ir::Exprs values;
  for (const Expr& x : shown) values.push_back(dsl::as_data(x));
  const ir::Expr condition = dsl::as_condition(when, "debug_print");
  return evaluate_in(value.dtype(), {value},
                     [&](const ir::Exprs& given) { return ir::print(given[0], condition, label, values); });
}

Expr size_var(const std::string& name) { return Expr(ir::index_variable(name, {0, ir::limits::extent})); }

ScalarArgument scalar(DType dtype, const std::string& name) {
  return ScalarArgument(ir::variable(name, {dtype == DType::index ? i64 : dtype}));
}

}  // namespace lanewise
