#pragma once

#include "tests/fuzz/oracle/term.h"
#include "tests/fuzz/random.h"

namespace lanewise::fuzz {

/// Draws operations on terms of one type.
class Arithmetic {
 public:
  /// If `stays_whole`, floats that are whole numbers give whole numbers.
  Arithmetic(Random& random, DType type, bool stays_whole)
      : random_(random), type_(is_storage_float(type) ? f32 : type), stays_whole_(stays_whole) {}

  [[nodiscard]] Term convert(const Term& x) const { return cast(x, type_); }
  /// Folds a float into a small range, keeping its low bits.
  [[nodiscard]] Term shrink(const Term& x) const;

  Term literal();
  Term unary(const Term& x);
  Term binary(const Term& a, const Term& b);
  Term condition(const Term& a, const Term& b);

  Term sum(const Term& x, const Axes& axes, const std::optional<Term>& where = {});
  Term dot(const Term& a, const Term& b, const Axes& axes);
  Term reduce(const Term& x, const Axes& axes, const std::optional<Term>& where = {});

 private:
  Term float_function(const Term& x);
  Term round_trip(const Term& x);
  Term integer_operation(const Term& a, const Term& b);

  Random& random_;
  DType type_;
  bool stays_whole_;
};

}  // namespace lanewise::fuzz
