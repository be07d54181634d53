#include "ir/approximate.h"

#include <cmath>

#include "ir/intern.h"
#include "ir/support/error.h"

namespace lanewise::ir {
namespace {

constexpr int64_t approximate_mark = 1;

bool has_approximation(Op op) { return op == Op::Exp2 || op == Op::Tanh || op == Op::Div; }

/// Every approximation is exact here. Folding elsewhere would let a schedule change the bits, by unrolling.
bool is_special_value(const Expr& x) {
  return x->op == Op::Const && (x->value.real == 0 || !std::isfinite(x->value.real));
}

}  // namespace

Expr approximate(Op op, Exprs args) {
  const Type type = args[0]->type;
  invariant(has_approximation(op) && args.back()->type == type, "no such approximation");
  if (type.dtype != f32 || (is_unary(op) && is_special_value(args[0])))
    return is_unary(op) ? unary(op, args[0]) : binary(op, args[0], args[1]);
  return intern({.op = op, .type = type, .args = std::move(args), .value = {.integer = approximate_mark}});
}

Expr approximate_exp2(const Expr& x) { return approximate(Op::Exp2, {x}); }
Expr approximate_tanh(const Expr& x) { return approximate(Op::Tanh, {x}); }
Expr approximate_divide(const Expr& a, const Expr& b) { return approximate(Op::Div, {a, b}); }

bool is_approximate(const Expr& e) {
  return has_approximation(e->op) && e->value.integer == approximate_mark;
}

}  // namespace lanewise::ir
