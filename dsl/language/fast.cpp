#include "dsl/language/fast.h"

#include <numbers>

#include "dsl/language/promotion.h"
#include "dsl/language/size_checks.h"
#include "ir/approximate.h"

namespace lanewise::fast {
namespace {

using ir::Op;

/// `exact` settles the type, and is the answer where that is f64 or the operands are all constants.
Expr approximating(const Expr& exact, const std::vector<Expr>& operands,
                   ir::Expr (*approximation)(const ir::Exprs&)) {
  const ir::Expr& node = exact.node();
  if (node->dtype() != f32 || node->op == Op::Const) return exact;
  ir::Exprs values;
  for (const Expr& x : operands) values.push_back(dsl::coerce(x, f32));
  return Expr(dsl::checked(approximation(values)).node(), false, exact.wide());
}

}  // namespace

Expr exp(const Expr& x) {
  return approximating(lanewise::exp(x), {x}, [](const ir::Exprs& values) {
    return ir::approximate_exp2(values[0] * ir::constant(f32, std::numbers::log2e));
  });
}

Expr exp2(const Expr& x) {
  return approximating(lanewise::exp2(x), {x},
                       [](const ir::Exprs& values) { return ir::approximate_exp2(values[0]); });
}

Expr tanh(const Expr& x) {
  return approximating(lanewise::tanh(x), {x},
                       [](const ir::Exprs& values) { return ir::approximate_tanh(values[0]); });
}

// Unlike a negation, the product makes a float of an unsigned integer first.
Expr sigmoid(const Expr& x) { return divide(1.0, 1.0 + fast::exp(x * -1.0)); }

Expr divide(const Expr& a, const Expr& b) {
  return approximating(true_divide(a, b), {a, b}, [](const ir::Exprs& sides) {
    if (sides[1]->op == Op::Const) return sides[0] * (ir::constant(f32, 1.0) / sides[1]);
    return ir::approximate_divide(sides[0], sides[1]);
  });
}

}  // namespace lanewise::fast
