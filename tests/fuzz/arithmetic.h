#pragma once

#include "dsl/language/reductions.h"
#include "tests/fuzz/random.h"

namespace lanewise::fuzz {

/// An expression whose finite values are whole numbers of at most `bound`.
struct Value {
  Expr expr;
  double bound = 0;
};

/// Draws expressions of one type. No float ever rounds, so any order of evaluation, with or without fused
/// multiply-adds, gives the very same answer.
class Arithmetic {
 public:
  Arithmetic(Random& random, DType type) : random_(random), type_(is_storage_float(type) ? f32 : type) {}

  [[nodiscard]] Value convert(const Value& x) const;
  /// Folds a float into a small range, keeping its low bits.
  [[nodiscard]] Value shrink(const Value& x) const;
  [[nodiscard]] Value add(const Value& a, const Value& b) const;
  [[nodiscard]] Value multiply(const Value& a, const Value& b) const;

  Value constant();
  Value unary(const Value& x);
  Value binary(const Value& a, const Value& b);
  /// Over at most `count` terms.
  [[nodiscard]] Value sum(const Value& x, const ReduceAxes& axes, int64_t count) const;
  Value reduce(const Value& x, const ReduceAxes& axes, int64_t count);

 private:
  [[nodiscard]] Value at_most(const Value& x, double bound) const;
  [[nodiscard]] Value result(const Expr& x, double bound) const;
  Value float_function(const Value& x);
  Value integer_operation(const Value& a, const Value& b);

  Random& random_;
  DType type_;
};

}  // namespace lanewise::fuzz
