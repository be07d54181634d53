#pragma once

#include "ir/bounds.h"

// What a mask does over a whole tile. `varies` picks the variables and the Loads that change within the tile.
namespace lanewise::ir {

Expr all_of(const Exprs& conditions);
/// The conjuncts of a mask, with `k < min(a, b)` as two.
Exprs separate_conditions(const Expr& mask);

/// A condition on what does not vary, which implies that the mask holds at every point. It may be just false.
Expr holds_throughout(const Expr& mask, const Varies& varies);

/// The trips of the loop over `var` outside which the mask is false at every point: from `first` up to `end`.
/// An end that is unknown is undefined.
struct Trips {
  Expr first, end;
};
Trips where_may_hold(const Expr& mask, const Expr& var, const Varies& varies);

}  // namespace lanewise::ir
