#include "dsl/language/overflow_checks.h"

#include <fmt/format.h>

#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t largest_index = int64_t{1} << 62;

/// At least the absolute value of an index, as a sum of products of sizes. A call works it out with
/// saturation, so nothing in it may be subtracted. Throws DefinitionError if it overflows at any size.
Expr magnitude(const Expr& e, ir::Substitution& known) {
  if (const auto found = known.find(e); found != known.end()) return found->second;
  const auto of = [&](const Expr& part) { return magnitude(part, known); };
  Expr bound = 0;
  if (e->op == Op::Var) {
    bound = ir::is_size(e) ? e : of(e->var->extent);
  } else if (e->op == Op::Mul) {
    bound = ir::index_binary(Op::Mul, of(e->args[0]), of(e->args[1]));
  } else if (e->op == Op::Affine || e->op == Op::Const) {
    bound = std::abs(e->value.integer);
    for (const auto& [atom, coefficient] : ir::Affine(e).terms)
      bound = ir::Affine(bound).add(of(atom), std::abs(coefficient)).expr();
  } else if (e->op == Op::Div || e->op == Op::Mod) {
    bound = of(e->args[e->op == Op::Div ? 0 : 1]);
  } else {
    // Data adds nothing: it becomes part of an index only where its own arithmetic cannot wrap.
    for (const Expr& arg : e->args) bound = ir::is_index(arg) ? ir::maximum(bound, of(arg)) : bound;
  }
  return known[e] = bound;
}

}  // namespace

void require_exact_indices(const std::string& name, ir::Definition& definition) {
  ir::Substitution known;
  ir::for_each_node(ir::expressions_of(definition), [&](const Expr& user) {
    // A sum is checked where it is used, and the index of a read is proved in bounds.
    if (user->op == Op::Affine || user->op == Op::Mul || user->op == Op::Load) return;
    for (const Expr& index : user->args) {
      const bool can_grow = ir::is_index(index) && (index->op == Op::Affine || index->op == Op::Mul);
      if (!can_grow || index->range.within(-largest_index, largest_index)) continue;
      const Expr fits = ir::le(magnitude(index, known), largest_index);
      if (ir::is_true(fits)) continue;
      definition.requirements.emplace_back(
          fits,
          fmt::format("{} computes {}, which can overflow an index; cast an operand to i64 to let it wrap",
                      name, ir::brief(index)));
    }
  });
}

}  // namespace lanewise::dsl
