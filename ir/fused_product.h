#pragma once

#include "ir/expr.h"

// A float product that was written as the term of a sum is added to it with one rounding. No other is, even
// if inlining or simplifying makes it the term. So the first kind is marked before any schedule applies.
namespace lanewise::ir {

/// A Mul with that mark. Anywhere but in a sum it rounds as any product does.
Expr fused_product(const Expr& a, const Expr& b);
bool is_fused_product(const Expr& e);

/// `e`, with the mark on each product that is the term of a sum, or that a select with zero masks there.
Expr mark_fused_products(const Expr& e);

/// `total + term`, as an Fma wherever the term is a marked product.
Expr add_term(const Expr& total, const Expr& term);

}  // namespace lanewise::ir
