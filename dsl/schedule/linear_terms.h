#pragma once

#include <functional>

#include "ir/expr.h"

namespace lanewise::dsl {

/// Finds the parts of a float term that it is proportional to: those that it reaches through products,
/// numerators, negations, float casts, and selects with zero.
struct LinearTerms {
  /// Whether a node holds something that must be found.
  std::function<bool(const ir::Expr&)> is_sought;
  /// The replacement of a part, which counts only where `reached` holds. Undefined to look inside it.
  std::function<ir::Expr(const ir::Expr& part, const ir::Expr& reached, bool has_narrow_range)> replace;
  /// Whether it may be a sum of several parts. They must then all be scaled alike. If not, a product
  /// of several has only its first replaced.
  bool may_branch = false;

  /// Undefined if something sought is not in such a part.
  [[nodiscard]] ir::Expr operator()(const ir::Expr& term) const;
};

}  // namespace lanewise::dsl
