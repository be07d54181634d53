#pragma once

#include <concepts>

#include "dsl/language/expr.h"

// `a += b` names the expression `a + b` as `a`. An axis or a scalar argument cannot be given a new meaning.
namespace lanewise {

template <class Variable>
concept PlainExpr = std::same_as<Variable, Expr>;

Expr& operator+=(PlainExpr auto& a, const Expr& b) { return a = a + b; }
Expr& operator-=(PlainExpr auto& a, const Expr& b) { return a = a - b; }
Expr& operator*=(PlainExpr auto& a, const Expr& b) { return a = a * b; }
Expr& operator/=(PlainExpr auto& a, const Expr& b) { return a = a / b; }
Expr& operator%=(PlainExpr auto& a, const Expr& b) { return a = a % b; }
Expr& operator&=(PlainExpr auto& a, const Expr& b) { return a = a & b; }
Expr& operator|=(PlainExpr auto& a, const Expr& b) { return a = a | b; }
Expr& operator^=(PlainExpr auto& a, const Expr& b) { return a = a ^ b; }
Expr& operator<<=(PlainExpr auto& a, const Expr& b) { return a = a << b; }
Expr& operator>>=(PlainExpr auto& a, const Expr& b) { return a = a >> b; }

inline Expr operator+(const Expr& a) { return a; }

}  // namespace lanewise
