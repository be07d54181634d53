#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "ir/support/op.h"
#include "ir/support/scalar.h"

namespace lanewise::fuzz {

/// What the manual leaves to a target or to a schedule.
struct Latitude {
  int function_ulps = 0;  // 0 for the C library's result in f64, rounded
  int division_ulps = 0;  // of `/` and `sqrt`
  bool reorders_sums = false;
  bool rescales = false;  // weights are computed, and narrowed, against a running maximum

  auto operator<=>(const Latitude&) const = default;
};

/// The values that a right kernel may compute. Mostly there is just one, to the bit; any NaN stands for all.
struct Possible {
  // Of a float. -0 counts as below 0, and if `low` is above `high` it can only be NaN.
  double low = INFINITY, high = -INFINITY;
  bool may_be_nan = false;
  // Of any other type: its one value, or nothing if it may be any.
  std::optional<int64_t> integer;

  static Possible exactly(ir::Scalar value, DType type);
  static Possible anything() { return {-INFINITY, INFINITY, true}; }

  void include(double x);
  [[nodiscard]] bool has_numbers() const { return low <= high; }
  [[nodiscard]] bool is_exact(DType type) const;
  [[nodiscard]] bool allows(ir::Scalar value, DType type) const;
  [[nodiscard]] std::string str(DType type) const;
};

Possible either(Possible a, const Possible& b);
/// Any lane-wise operation but Select, on operands of the type `from`.
Possible apply(ir::Op op, DType from, DType to, std::span<const Possible> operands, const Latitude& latitude);

/// Exp, Exp2 or Tanh, as the hardware approximates it or as a product of rescalings.
Possible approximated(ir::Op op, DType type, const Possible& x);
/// What is left of `x` if it is narrowed to `type` at a scale of 1 or more, and then scaled back.
Possible narrowed_at_any_scale(const Possible& x, DType type);

/// A sum of floats that are added in any order, each a product that may have been rounded or not.
class UnorderedSum {
 public:
  void add(const Possible& a, const Possible& b);
  [[nodiscard]] Possible total(DType type) const;

 private:
  long double low_ = 0, high_ = 0, magnitude_ = 0;  // of the finite terms
  long double unit_ = INFINITY;                     // a power of two that divides them all, or 0
  Possible special_ = {0, 0};                       // the sum of the others
  bool is_open_ = false;                            // some term may be finite or not
  int64_t count_ = 0;
};

}  // namespace lanewise::fuzz
