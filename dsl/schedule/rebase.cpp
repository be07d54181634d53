#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Refusal;

/// What every index that has `var` adds to it, of the stage's spatial axes. Undefined if they differ.
ir::Expr common_start(const ir::Stage& stage, const ir::Expr& var) {
  const ir::Exprs spatial = ir::spatial_variables(stage);
  ir::ExprSet starts;
  for (const ir::Expr& read : ir::loads_in(stage)) {
    for (const ir::Expr& index : read->indices()) {
      if (!ir::uses(index, var)) continue;
      ir::Expr start = 0;
      for (const auto& [atom, coefficient] : ir::Affine(index).terms) {
        if (ir::uses_any(atom, spatial) && !ir::uses(atom, var)) start = start + atom * coefficient;
      }
      if (ir::Affine(index).coefficient_of(var) != 1) return {};
      starts.insert(start);
    }
  }
  return starts.size() == 1 ? *starts.begin() : ir::Expr();
}

}  // namespace

void Schedule::rebase(const Loop& loop) {
  dsl::Edit::apply(state_, "rebase", {}, {loop}, [&](dsl::Edit& edit) {
    ir::Stage& stage = edit.stage(dsl::find_loop(edit.state(), loop).stage);
    if (!stage.reducer || stage.axes.back().loop != loop.id || !stage.companions.empty() ||
        ir::ordered_axis(stage))
      throw Refusal(
          fmt::format("{} must be the last axis of a plain reduction, as it was defined", loop.name));
    const ir::Axis before = stage.axes.back();
    const ir::Expr start = common_start(stage, before.var);
    const std::optional<ir::Expr> limit =
        start.defined() ? ir::largest_extent(start + before.extent) : std::nullopt;
    if (!limit || start == ir::Expr(0) || start->range.low < 0 || start->reads_memory)
      throw Refusal(
          fmt::format("every index with {0} must add the same start to it, as X[i + {0}] does", loop.name));
    const ir::Expr var = ir::loop_variable(before.var->var->name, *limit);
    for (size_t n = 0; n < stage.terms.size(); ++n)
      stage.terms[n] =
          ir::select(ir::le(start, var), ir::substitute(stage.terms[n], {{before.var, var - start}}),
                     stage.reducer->identity[n]);
    stage.axes.back().var = var;
    stage.axes.back().extent = ir::maximum(start + before.extent, 0);
  });
}

}  // namespace lanewise
