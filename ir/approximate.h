#pragma once

#include "ir/expr.h"

// An Exp2, Tanh or Div of f32 may carry a mark that lets a back end use the hardware's approximation, within
// the bounds in docs/math.md. Whatever ignores the mark computes the exact operation, which is within them
// too.
namespace lanewise::ir {

/// Each gives the exact operation for any type but f32. The first is exact at 0 and at minus infinity.
Expr approximate_exp2(const Expr& x);
Expr approximate_tanh(const Expr& x);
Expr approximate_divide(const Expr& a, const Expr& b);
/// Whichever of those `op` names.
Expr approximate(Op op, Exprs args);

bool is_approximate(const Expr& e);

}  // namespace lanewise::ir
