#include "tests/fuzz/oracle/possible.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "tests/fuzz/oracle/numbers.h"

namespace lanewise::fuzz {
namespace {

using ir::Op;

bool is_below(double a, double b) { return a < b || (a == b && std::signbit(a) && !std::signbit(b)); }

bool contains(const Possible& x, double value) {
  return std::isnan(value) ? x.may_be_nan : !is_below(value, x.low) && !is_below(x.high, value);
}

/// The ends, the zeros and NaN. Between these every operation but sin, cos and == is monotonic, and so is
/// rounding, so its results at these points bound all others.
class Landmarks {
 public:
  explicit Landmarks(const Possible& x) {
    if (x.may_be_nan) points_[count_++] = NAN;
    if (!x.has_numbers()) return;
    points_[count_++] = x.low;
    if (!is_below(x.low, x.high)) return;
    points_[count_++] = x.high;
    for (const double zero : {-0.0, 0.0}) {
      if (contains(x, zero)) points_[count_++] = zero;
    }
  }
  [[nodiscard]] const double* begin() const { return points_.data(); }
  [[nodiscard]] const double* end() const { return points_.data() + count_; }

 private:
  std::array<double, 5> points_{};
  int count_ = 0;
};

template <class Visit>
void for_each_landmark(std::span<const Possible> operands, const Visit& visit) {
  const auto of = [&](size_t n) { return Landmarks(n < operands.size() ? operands[n] : Possible{0, 0}); };
  const Landmarks second = of(1), third = of(2);
  for (const double a : of(0)) {
    for (const double b : second) {
      for (const double c : third) visit(a, b, c);
    }
  }
}

int ulps_of(Op op, const Latitude& latitude) {
  if (op == Op::Div || op == Op::Sqrt) return latitude.division_ulps;
  return op == Op::Pow || (op >= Op::Rsqrt && op <= Op::Erf) ? latitude.function_ulps : 0;
}

void include_within(Possible& result, double value, int ulps, DType type) {
  const Format format = format_of(type);
  const double finite = std::clamp(value, -format.greatest, format.greatest);
  const double error = ulps * std::max(std::ldexp(std::abs(finite), 1 - format.digits), format.least);
  result.include(rounded(finite - error, type));
  result.include(rounded(finite + error, type));
}

Possible float_result(Op op, DType type, std::span<const Possible> operands, const Latitude& latitude) {
  Possible result;
  const Possible& first = operands[0];
  const bool is_spread = first.low < first.high;
  // The C library's functions need not be monotonic in their last bit.
  const int ulps = std::max(ulps_of(op, latitude), is_spread ? ulps_of(op, {.function_ulps = 2}) : 0);
  const bool picks = op >= Op::Min && op <= Op::FMax;
  for_each_landmark(operands, [&](double a, double b, double c) {
    const double value = float_operation(op, type, a, b, c);
    result.include(value);
    if (picks && a == b) result.include(b);  // of two zeros, either
    const auto is_special = [](double x) { return x == 0 || !std::isfinite(x); };
    if (ulps > 0 && !(is_special(a) && is_special(value))) include_within(result, value, ulps, type);
  });
  if ((op == Op::Sin || op == Op::Cos) && is_spread) {  // neither is steeper than 1
    const double width = std::min(first.high - first.low, 2.0);
    const Possible ends = result.has_numbers() ? result : Possible{0, 0};
    for (const double bound : {ends.low - width, ends.high + width})
      include_within(result, bound, ulps, type);
  }
  return result;
}

/// A comparison, or a cast to an integer.
Possible integer_of_floats(Op op, DType to, std::span<const Possible> operands) {
  std::optional<int64_t> found;
  bool varies = false;
  for_each_landmark(operands, [&](double a, double b, double) {
    const int64_t value = to_integer(op == Op::Cast ? a : float_operation(op, f64, a, b, 0), to);
    varies |= found.value_or(value) != value;
    found = value;
  });
  if (op == Op::Eq || op == Op::Ne) {
    const Possible &a = operands[0], &b = operands[1];
    varies |= (a.low < a.high || b.low < b.high) && a.low <= b.high && b.low <= a.high;
  }
  return {.integer = varies ? std::nullopt : found};
}

Possible of_integers(Op op, DType from, DType to, const Possible& a, const Possible& b) {
  if (from == bool_ && (op == Op::And || op == Op::Or)) {
    const int64_t deciding = op == Op::Or ? 1 : 0;
    if (a.integer == deciding || b.integer == deciding) return {.integer = deciding};
  }
  if (!a.integer || !b.integer) return from == bool_ ? Possible{0, 1} : Possible::anything();
  if (op != Op::Cast) return {.integer = integer_operation(op, from, *a.integer, *b.integer)};
  if (is_float(to)) return Possible::exactly({.real = to_float(*a.integer, from, to)}, to);
  return {.integer = to == bool_ ? int64_t{*a.integer != 0} : wrapped(*a.integer, to)};
}

/// The value of the lowest bit that is set.
long double lowest_bit(double x) {
  int exponent = 0;
  const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(x), &exponent), 53));
  return std::ldexp(1.0, exponent - 53 + std::countr_zero(digits));
}

}  // namespace

Possible Possible::exactly(ir::Scalar value, DType type) {
  if (!is_float(type)) return {.integer = value.integer};
  Possible result;
  result.include(value.real);
  return result;
}

void Possible::include(double x) {
  may_be_nan |= std::isnan(x);
  if (is_below(x, low)) low = x;
  if (is_below(high, x)) high = x;
}

bool Possible::is_exact(DType type) const {
  if (!is_float(type)) return integer.has_value();
  return has_numbers() ? !may_be_nan && !is_below(low, high) : true;
}

bool Possible::allows(ir::Scalar value, DType type) const {
  return is_float(type) ? contains(*this, value.real) : integer.value_or(value.integer) == value.integer;
}

std::string Possible::str(DType type) const {
  if (!is_float(type)) return integer ? fmt::to_string(*integer) : "anything";
  if (!has_numbers()) return "nan";
  if (is_exact(type)) return fmt::to_string(low);
  return fmt::format("from {} to {}{}", low, high, may_be_nan ? " or nan" : "");
}

Possible either(Possible a, const Possible& b) {
  for (const double point : Landmarks(b)) a.include(point);
  if (a.integer != b.integer) a.integer.reset();
  return a;
}

Possible apply(Op op, DType from, DType to, std::span<const Possible> operands, const Latitude& latitude) {
  if (!is_float(from)) return of_integers(op, from, to, operands.front(), operands.back());
  return is_float(to) ? float_result(op, to, operands, latitude) : integer_of_floats(op, to, operands);
}

Possible approximated(Op op, DType type, const Possible& x) {
  Possible result =
      float_result(op, type, std::array{x}, {.function_ulps = op == Op::Tanh ? 1 << 13 : 1 << 9});
  if (!result.has_numbers()) return result;
  if (op != Op::Tanh && !(result.low > 0)) result.low = 0;
  const Format format = format_of(type);
  for (const double end : {result.low, result.high}) {
    if (std::abs(end) < std::ldexp(format.least, format.digits)) result.include(std::copysign(0.0, end));
  }
  return result;
}

Possible narrowed_at_any_scale(const Possible& x, DType type) {
  const Format format = format_of(type);
  Possible result;
  for (const double point : Landmarks(x)) {
    result.include(rounded(point, type));
    if (point == 0 || !std::isfinite(point)) continue;
    const double error = std::max(std::ldexp(std::abs(point), -format.digits), format.least / 2);
    for (const double size : {std::max(std::abs(point) - error, 0.0), std::abs(point) + error})
      result.include(std::copysign(size, point));
  }
  return result;
}

void UnorderedSum::add(const Possible& a, const Possible& b) {
  ++count_;
  const bool is_exact = a.is_exact(f64) && b.is_exact(f64);
  long double low = INFINITY, high = -INFINITY;  // whose exponents hold any product of two f64
  Possible special;
  for_each_landmark(std::array{a, b}, [&](double x, double y, double) {
    const long double product = static_cast<long double>(x) * y;
    if (std::isfinite(product)) {
      low = std::min(low, product);
      high = std::max(high, product);
    } else {
      special.include(static_cast<double>(product));
    }
  });
  if (special.may_be_nan || special.has_numbers()) {
    const bool is_certain = low > high && !(special.low < special.high);
    if (is_certain) special_ = float_result(Op::Add, f64, std::array{special_, special}, {});
    is_open_ |= !is_certain;
  }
  if (low > high || (low == 0 && high == 0)) return;
  low_ += low;
  high_ += high;
  magnitude_ += std::max(-low, high);
  unit_ = is_exact ? std::min(unit_, lowest_bit(a.low) * lowest_bit(b.low)) : 0;
}

Possible UnorderedSum::total(DType type) const {
  const Format format = format_of(type);
  // Twice the rounding of each step, since matrix units truncate.
  const long double error =
      static_cast<long double>(count_ + 1) * (std::ldexp(magnitude_, 1 - format.digits) + format.least);
  if (!special_.has_numbers()) return Possible::exactly({.real = NAN}, type);
  if (is_open_ || magnitude_ + error > format.greatest) return Possible::anything();
  if (special_.low != 0) return special_;
  const bool never_rounds = unit_ >= format.least && magnitude_ < std::ldexp(unit_, format.digits - 1);
  if (never_rounds) return Possible::exactly({.real = static_cast<double>(low_)}, type);
  return {rounded(static_cast<double>(low_ - error), type),
          rounded(static_cast<double>(high_ + error), type)};
}

}  // namespace lanewise::fuzz
