#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/staging.h"
#include "ir/bounds.h"
#include "ir/nest/factors.h"
#include "ir/plan/iteration.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Exprs;
using ir::Op;
using ir::Refusal;
using ir::Stage;

struct LoopValue {
  ir::Expr value, extent;
};

/// Each loop's counter in terms of the axes: the inverse of ir::iterate.
std::unordered_map<ir::LoopId, LoopValue> loops_by_axes(const Stage& stage) {
  std::unordered_map<ir::LoopId, LoopValue> loops;
  for (const ir::Axis& axis : stage.axes) loops[axis.loop] = {axis.var, ir::extent_limit(axis.extent)};
  for (const auto& rewrite : stage.rewrites) {
    if (const auto* fuse = std::get_if<ir::Fuse>(&rewrite)) {
      LoopValue whole = {0, 1};
      for (const ir::LoopId id : fuse->parts)
        whole = {whole.value * loops.at(id).extent + loops.at(id).value, whole.extent * loops.at(id).extent};
      loops[fuse->whole] = whole;
      continue;
    }
    const auto& split = std::get<ir::Split>(rewrite);
    const LoopValue whole = loops.at(split.whole);
    Exprs extents(split.factors.begin(), split.factors.end());
    const ir::Expr given = ir::product(extents) * ir::inferred_factor;
    std::ranges::replace(extents, ir::Expr(ir::inferred_factor), ir::ceil_div(whole.extent, given));
    const Exprs digits = ir::unravelled(whole.value, extents);
    for (size_t n = 0; n < digits.size(); ++n) loops[split.parts[n]] = {digits[n], extents[n]};
  }
  return loops;
}

/// The first factor of the stage's terms that reads `tensor`, in the narrowest type that it was widened from.
ir::Expr factor_reading(const Stage& stage, const Tensor& tensor) {
  for (const ir::Expr& term : ir::unmasked(stage).values) {
    for (const ir::Expr& leaf : ir::leaves_of_product(term)) {
      if (ir::any_reads(Exprs{leaf}, tensor.buffer())) return ir::before_widening(leaf);
    }
  }
  throw Refusal(fmt::format("no factor of the terms of {} reads {}", stage.name, tensor.name()));
}

void check_can_be_reindexed(const ir::Plan& plan, const Stage& stage) {
  const ir::PlanIndex index(plan);
  const auto is_marked = [](const ir::PlannedLoop& loop) {
    return loop.kind != ir::LoopKind::serial || loop.reversed;
  };
  if (!stage.reducer || ir::ordered_axis(stage) || !stage.companions.empty() || stage.attachment ||
      index.has_attachments(stage) || std::ranges::any_of(stage.loops, is_marked)) {
    throw Refusal(fmt::format(
        "{} must be a plain reduction whose loops have only been split, fused or reordered", stage.name));
  }
}

}  // namespace

Tensor Schedule::reindex(const Tensor& tensor, const std::vector<Loop>& loops) {
  std::optional<Tensor> result;
  dsl::Edit::apply(state_, "reindex", {tensor}, loops, [&](dsl::Edit& edit) {
    if (loops.empty()) throw Refusal("it needs a loop for each dimension of the new tensor");
    const size_t index = dsl::find_loop(edit.state(), loops[0]).stage;
    const Stage stage = edit.stages()[index];
    check_can_be_reindexed(edit.plan(), stage);
    const ir::Expr factor = factor_reading(stage, tensor);
    if (ir::has_node(factor, [](const ir::Expr& e) { return e->op == Op::Reduce || e->op == Op::Print; }))
      throw Refusal(fmt::format("the factor that reads {} holds a reduction or a print", tensor.name()));

    const ir::Iteration iteration = ir::iterate(stage, ir::spatial_extents(stage));
    const auto counters = loops_by_axes(stage);
    Exprs old_axes, axes, place;
    for (const ir::Axis& axis : stage.axes) old_axes.push_back(axis.var);
    const ir::Expr element = ir::substitute(factor, ir::zip(old_axes, iteration.positions));
    for (const Loop& loop : loops) {
      const auto [owner, position] = dsl::find_loop(edit.state(), loop);
      if (owner != index || std::ranges::count(loops, loop) > 1 || !iteration.loops[position].is_bounded)
        throw Refusal(fmt::format("{} must be a bounded loop of {}, named once", loop.name, stage.name));
      axes.push_back(iteration.loops[position].var);
      place.push_back(counters.at(loop.id).value);
    }
    for (const ir::LoopInstance& loop : iteration.loops) {
      if (ir::uses(element, loop.var) && std::ranges::count(axes, loop.var) == 0) {
        throw Refusal(fmt::format("the factor that reads {} also changes with {}; name that loop too",
                                  tensor.name(), loop.planned.name));
      }
    }
    const Stage made = dsl::stage_of_values(tensor.name() + "_reindexed", axes, {element});
    edit.stage(index).terms = ir::substitute(stage.terms, {{factor, dsl::results_at(made, place)[0]}});
    result = edit.insert_stage(made, index);
  });
  return *result;
}

}  // namespace lanewise
