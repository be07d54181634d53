#include <fmt/format.h>

#include <algorithm>

#include "codegen/lower/passes.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

std::vector<FallBack> explain_unskipped_tiles(const PlanIndex& plan, const Stage& root) {
  constexpr double masks_a_score = -1e4;
  if (root.companions.empty() || !is_true(unmasked(root).mask) || !only_of_sizes(root.axes.back().extent))
    return {};
  Expr mask;
  const auto find_in = [&](const Expr& value, const Exprs& keys, const Exprs& rows) {
    for_each_node(value, [&](const Expr& e) {
      if (e->op != Op::Select || !is_float(e->dtype()) || !uses_any(e->args[0], keys) ||
          !uses_any(e->args[0], rows))
        return;
      const auto hides = [&](const Expr& side, bool may_be_zero) {
        return side->op == Op::Const &&
               (side->value.real <= masks_a_score || (may_be_zero && side->value.real == 0));
      };
      if (hides(e->args[1], e->args[2]->op != Op::Const)) mask = !e->args[0];
      if (hides(e->args[2], e->args[1]->op != Op::Const)) mask = e->args[0];
    });
  };
  find_in(root.terms[0], {root.axes.back().var}, spatial_variables(root));
  for (const Expr& read : loads_in(root.terms[0])) {
    const Stage* scores = plan.producer(read->buffer);
    if (scores != nullptr && scores->attachment && rank_of(*scores) == read->indices().size())
      find_in(element_of(*scores, read->indices()), {root.axes.back().var}, spatial_variables(root));
  }
  if (!mask.defined()) return {};
  return {{FallBack::Lost::skipped_tiles, root.name,
           "their weights are zero, but zero times a NaN that they hide would be NaN",
           fmt::format("Give each reduction along {} the mask instead: where={}.",
                       root.axes.back().var->var->name, brief(mask))}};
}

}  // namespace lanewise::codegen
