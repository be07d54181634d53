#include "ir/fused_product.h"

#include "ir/intern.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

constexpr int64_t fused_mark = 1;

/// The operand that a select with zero lets through, or 0 if `e` is no such select.
size_t masked_operand(const Expr& e) {
  if (e->op != Op::Select) return 0;
  const Expr nothing = zero(e->type);
  return e->args[2] == nothing ? 1 : e->args[1] == nothing ? 2 : 0;
}

Expr marked(const Expr& term) {
  if (term->op == Op::Mul) return fused_product(term->args[0], term->args[1]);
  const size_t kept = masked_operand(term);
  if (kept == 0) return term;
  Exprs args = term->args;
  args[kept] = marked(args[kept]);
  return with_args(term, std::move(args));
}

bool holds_fused_product(const Expr& term) {
  const size_t kept = masked_operand(term);
  return kept == 0 ? is_fused_product(term) : holds_fused_product(term->args[kept]);
}

}  // namespace

Expr fused_product(const Expr& a, const Expr& b) {
  // Folding would round, unless the result is zero. That one shows that padding adds nothing.
  const bool is_constant = a->op == Op::Const && b->op == Op::Const;
  if (is_constant && (a->value.real == 0 || b->value.real == 0)) return a * b;
  return intern({.op = Op::Mul, .type = a->type, .args = {a, b}, .value = {.integer = fused_mark}});
}

bool is_fused_product(const Expr& e) { return e->op == Op::Mul && e->value.integer == fused_mark; }

Expr mark_fused_products(const Expr& e) {
  return Rewriter([](const Expr& node) {
    if (node->op != Op::Reduce || !is_float(node->dtype()) || !is_sum(*node->reducer)) return node;
    Exprs args = node->args;
    args[0] = marked(args[0]);
    return with_args(node, std::move(args));
  })(e);
}

Expr add_term(const Expr& total, const Expr& term) {
  if (!holds_fused_product(term)) return total + term;
  const size_t kept = masked_operand(term);
  if (kept == 0) return fma(term->args[0], term->args[1], total);
  Exprs args = {term->args[0], total, total};
  args[kept] = add_term(total, term->args[kept]);
  return with_args(term, std::move(args));
}

}  // namespace lanewise::ir
