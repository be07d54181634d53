#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "ir/expr.h"

namespace lanewise {

/// A value in a compute. Unlike ir::Expr, it promotes types and reports misuse as DefinitionError.
class Expr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): literals are expressions
  template <std::integral Integer>
  Expr(Integer value)
      : Expr(ir::constant(std::is_same_v<Integer, bool> ? bool_
                          : std::is_unsigned_v<Integer> ? u64
                                                        : i64,
                          ir::Scalar{.integer = static_cast<int64_t>(value)}),
             !std::is_same_v<Integer, bool>) {}
  template <std::floating_point Real>
  Expr(Real value) : Expr(ir::constant(f64, static_cast<double>(value)), true) {}
  // NOLINTEND(google-explicit-constructor)
  explicit Expr(ir::Expr node, bool is_literal = false, ir::Expr wide = {})
      : node_(std::move(node)), wide_(std::move(wide)), is_literal_(is_literal) {}

  [[nodiscard]] const ir::Expr& node() const { return node_; }
  /// Of an expression that has met no data yet: the same one, worked out in 64 bits. Otherwise undefined.
  [[nodiscard]] const ir::Expr& wide() const { return wide_; }
  /// A literal takes the type of the other operand.
  [[nodiscard]] bool is_literal() const { return is_literal_; }
  /// The type that a compute of this expression would have.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::string str() const;

  /// Always throws: an expression has no truth value until the kernel runs.
  explicit operator bool() const;

 private:
  ir::Expr node_, wide_;
  bool is_literal_ = false;
};

using Tuple = std::vector<Expr>;

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// Integers round toward minus infinity, and a zero divisor gives 0.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
/// Python's `/`, which divides integers as f32, and its `//`, which also floors floats.
Expr true_divide(const Expr& a, const Expr& b);
Expr floor_divide(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);

Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);

/// On conditions only.
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
/// Logical on conditions, bitwise on integers.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator~(const Expr& a);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);

Expr cast(const Expr& x, DType dtype);
/// The bits of `x`, as another type of the same size.
Expr bitcast(const Expr& x, DType dtype);
/// Only the taken side is read.
Expr select(const Expr& condition, const Expr& a, const Expr& b);
Expr clamp(const Expr& x, const Expr& low, const Expr& high);
/// `maximum` and `minimum` propagate NaN; `fmax` and `fmin` ignore it.
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
Expr fmax(const Expr& a, const Expr& b);
Expr fmin(const Expr& a, const Expr& b);
Expr abs(const Expr& x);
Expr floor(const Expr& x);
Expr ceil(const Expr& x);
Expr round(const Expr& x);
Expr sqrt(const Expr& x);
Expr rsqrt(const Expr& x);
Expr exp(const Expr& x);
Expr exp2(const Expr& x);
Expr log(const Expr& x);
Expr log2(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
Expr log1p(const Expr& x);
Expr expm1(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr cbrt(const Expr& x);
Expr erfc(const Expr& x);
Expr trunc(const Expr& x);
/// 1 / (1 + exp(-x)), with no overflow on the way.
Expr sigmoid(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
Expr hypot(const Expr& x, const Expr& y);
Expr copysign(const Expr& magnitude, const Expr& sign);
Expr isnan(const Expr& x);
Expr isinf(const Expr& x);
/// Of an integer, in its own type: how many of its bits are set, and how many zeros lead them.
Expr popcount(const Expr& x);
Expr clz(const Expr& x);
Expr pow(const Expr& x, const Expr& y);
Expr fma(const Expr& a, const Expr& b, const Expr& c);

/// Gives `value`. Each time the kernel evaluates it where `when` holds, it prints `label`, `shown` and
/// `value`. The side of a select that is not taken prints nothing.
Expr debug_print(const Expr& value, const std::string& label, const std::vector<Expr>& shown = {},
                 const Expr& when = true);

/// A size that is read from the arrays at the call.
Expr size_var(const std::string& name);

/// A value that is passed at the call.
class ScalarArgument : public Expr {
  explicit ScalarArgument(ir::Expr var) : Expr(std::move(var)) {}
  friend ScalarArgument scalar(DType dtype, const std::string& name);
};
ScalarArgument scalar(DType dtype, const std::string& name);

}  // namespace lanewise
