#pragma once

#include <functional>
#include <optional>

#include "ir/expr.h"

// Reads the term of a sum as what matrix instructions can multiply, without changing any factor's value.
namespace lanewise::ir {

/// The factor without the cast that an instruction implies.
Expr before_widening(const Expr& factor);
/// The operands of nested products.
Exprs leaves_of_product(const Expr& e);

/// scale * a * b, where a and b have one type that instructions take exactly.
struct Factors {
  Expr a, b;
  Expr scale;  // undefined if there is none
};
/// The factors that `changes` does not pick make up the scale. Integers, and floats of two formats, are
/// brought to a 16-bit float that holds all their values.
std::optional<Factors> exact_factors(const Expr& term, const std::function<bool(const Expr&)>& changes);

}  // namespace lanewise::ir
