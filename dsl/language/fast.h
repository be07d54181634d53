#pragma once

#include "dsl/language/expr.h"

/// The hardware's approximations, whose bounds are in docs/math.md. Of f64, each is the ordinary function.
namespace lanewise::fast {

Expr exp(const Expr& x);
Expr exp2(const Expr& x);
Expr tanh(const Expr& x);
/// 1 / (1 + exp(-x)).
Expr sigmoid(const Expr& x);
/// `a` times the reciprocal of `b`. Integers are divided as f32.
Expr divide(const Expr& a, const Expr& b);

}  // namespace lanewise::fast
