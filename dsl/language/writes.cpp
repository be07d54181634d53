#include "dsl/language/writes.h"

#include <algorithm>

#include "dsl/language/solver.h"
#include "ir/affine.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

/// `e`, with the formulas of the short elementwise computes that it reads.
Expr expanded(const Expr& e, int levels = 3) {
  constexpr int shallow = 8;
  return ir::Rewriter([&](const Expr& node) {
    const Expr formula = node->op == Op::Load && levels > 0 ? ir::formula_of(node->buffer) : Expr();
    if (!formula.defined() || formula->depth > shallow || node->buffer->definition->ordered_axis >= 0 ||
        node->buffer->definition->repetition ||
        ir::has_node(formula, [](const Expr& part) { return part->op == Op::Reduce; }))
      return node;
    return expanded(ir::substitute(formula, ir::zip(node->buffer->definition->axes, node->indices())),
                    levels - 1);
  })(e);
}

/// The condition that `read`, of a scan, has counted up to its own position. Undefined if it is no such
/// count.
Expr counted_by(const Expr& read) {
  const auto& scan = read->buffer->definition;
  if (!scan || !scan->scan || !ir::sums_element(*scan->scan, read->buffer->member) ||
      !is_integer(read->dtype()) ||
      read->buffer->shape[scan->ordered_axis]->range.high > ir::highest(read->dtype()).integer)
    return {};
  const Expr term =
      expanded(ir::substitute(scan->values[read->buffer->member], ir::zip(scan->axes, read->indices())));
  Expr condition = term;
  while (condition->dtype() != bool_ && (condition->op == Op::Cast || condition->op == Op::Select))
    condition = Expr(condition->args[0]);
  const auto where = [&](bool holds) {
    return ir::as_integer(ir::substitute(term, {{condition, ir::boolean(holds)}}));
  };
  return condition->dtype() == bool_ && where(true) == 1 && where(false) == 0 ? condition : Expr();
}

Expr without_needless_clamps(const Expr& index, const Writes& writes) {
  return ir::Rewriter([&](const Expr& e) {
    for (size_t kept = 0; kept < 2 && ir::is_index(e) && (e->op == Op::Min || e->op == Op::Max); ++kept) {
      const Expr past = (e->args[kept] - e->args[1 - kept]) * (e->op == Op::Min ? 1 : -1);
      if (ir::is_false(can_be_positive(past, writes.mask, writes.axes))) return e->args[kept];
    }
    return e;
  })(index);
}

/// Takes out of `open` the axes that can be read off `index`, once all the others are known.
void solve(const Expr& index, Exprs& open) {
  std::vector<ir::Term> terms = ir::Affine(index).terms;
  std::erase_if(terms, [&](const ir::Term& term) { return !ir::uses_any(term.atom, open); });
  std::ranges::sort(terms, {}, [](const ir::Term& term) { return std::abs(term.coefficient); });
  ir::Interval below = {0, 0};
  for (const auto& [atom, coefficient] : terms) {
    if (atom->op != Op::Var || below.high >= std::abs(coefficient)) return;
    below = below + atom->range * ir::Interval{0, std::abs(coefficient)};
  }
  for (const ir::Term& term : terms) std::erase(open, term.atom);
}

}  // namespace

Tensor define_writes(ir::Definition definition, const ir::Exprs& shape, const std::optional<Tensor>& base,
                     const Writes& writes, std::optional<Op> atomic) {
  definition.scatter = {start_definition(shape, Names(definition.names)).axes, {}, writes.mask, atomic};
  if (base) definition.scatter->initial = ir::load(base->buffer(), definition.scatter->positions);
  definition.axes = writes.axes;
  definition.indices = writes.indices;
  definition.values = {writes.value};
  return define_proved(shape, std::move(definition))[0];
}

WritesInProofs for_proofs(const Writes& given) {
  Writes writes = given;
  Exprs indices;
  for (const Expr& index : given.indices) indices.push_back(expanded(index));
  const Expr mask = expanded(given.mask);
  std::vector<std::pair<Expr, Expr>> ranks;  // each with the read that it stands for
  for (const Expr& read : ir::loads_in(indices)) {
    const Expr counted = counted_by(read);
    if (!counted.defined() || !ir::is_false(ir::substitute(mask, {{counted, ir::boolean(false)}}))) continue;
    const Expr rank = ir::loop_variable("rank", read->buffer->shape[read->buffer->definition->ordered_axis]);
    const ir::Substitution known = {{read, ir::cast(read->dtype(), rank + 1)}, {counted, ir::boolean(true)}};
    writes.indices = indices = ir::substitute(indices, known);
    writes.mask = writes.mask && ir::substitute(mask, known);
    writes.axes.push_back(ranks.emplace_back(rank, read).first);
  }

  Exprs equations, open = writes.axes;
  for (const Expr& index : writes.indices) equations.push_back(without_needless_clamps(index, writes));
  std::erase_if(open, [](const Expr& axis) { return axis->range.high == 0; });
  for (size_t round = 0; round <= writes.axes.size(); ++round) {
    for (const Expr& equation : equations) solve(equation, open);
    // Within one sequence, points that count have different ranks.
    for (const auto& [rank, read] : ranks) {
      Exprs sequence(read->indices().begin(), read->indices().end());
      const Expr position = std::exchange(sequence[read->buffer->definition->ordered_axis], rank);
      if (std::ranges::none_of(sequence, [&](const Expr& index) { return ir::uses_any(index, open); }))
        solve(position, open);
    }
  }
  return {writes, open.empty()};
}

}  // namespace lanewise::dsl
