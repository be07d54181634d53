#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "ir/bounds.h"
#include "ir/plan/iteration.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::AxisKind;
using ir::is_reduction;
using ir::Refusal;
using ir::Stage;

bool is_marked(const ir::PlannedLoop& loop) { return loop.kind != ir::LoopKind::serial || loop.reversed; }

void check_factorable(const Stage& stage, const ir::PlannedLoop& factored) {
  if (!is_reduction(factored)) throw Refusal(fmt::format("{} is not a reduction loop", factored.name));
  if (ir::ordered_axis(stage))
    throw Refusal(fmt::format("the reduction in the recurrence {} needs its earlier results", stage.name));
  if (ir::rank_of(stage) == ir::limits::rank) {
    throw Refusal(fmt::format("the partial results would have more than {} dimensions", ir::limits::rank));
  }
  for (const ir::PlannedLoop& loop : stage.loops) {
    if (!is_reduction(loop) || loop.kind != ir::LoopKind::bound) continue;
    throw Refusal(fmt::format("{} is already bound to {}; use rfactor first", loop.name, name_of(loop.axis)),
                  loop.id);
  }
}

/// The stage that reduces over all of the reduction's loops but `factored`, which it takes over.
Stage partial_stage(Edit& edit, const Stage& stage, ir::LoopId factored) {
  const size_t rank = ir::rank_of(stage);
  Stage reduction_only = {.axes = {stage.axes.begin() + static_cast<ptrdiff_t>(rank), stage.axes.end()}};
  std::ranges::copy_if(stage.loops, std::back_inserter(reduction_only.loops), is_reduction);
  reduction_only.rewrites = ir::rewrites_of(stage, AxisKind::reduction, true);
  const ir::Iteration iteration = ir::iterate(reduction_only, {});

  Stage partial = {.name = stage.name + "_partial"};
  for (const ir::Axis& axis : std::span(stage.axes).first(rank)) {
    partial.loops.push_back(edit.new_loop(axis.var->var->name, AxisKind::parallel));
    partial.axes.push_back({axis.var, axis.extent, AxisKind::parallel, partial.loops.back().id});
  }
  for (const ir::LoopInstance& loop : iteration.loops) {
    if (!loop.is_bounded)
      throw Refusal(
          fmt::format("the extent of {} depends on data; bound it with minimum()", loop.planned.name));
    const bool is_factored = loop.planned.id == factored;
    ir::PlannedLoop planned = loop.planned;
    planned.axis_kind = is_factored ? AxisKind::parallel : AxisKind::reduction;
    partial.loops.insert(is_factored ? partial.loops.begin() : partial.loops.end(), planned);
    partial.axes.insert(is_factored ? partial.axes.begin() : partial.axes.end(),
                        {loop.var, loop.var->var->extent, planned.axis_kind, planned.id});
  }

  ir::Substitution positions;
  for (size_t n = 0; n < iteration.positions.size(); ++n)
    positions[reduction_only.axes[n].var] = iteration.positions[n];
  ir::Expr is_term = ir::boolean(true);
  for (const ir::Guard& guard : iteration.guards) is_term = is_term && guard.condition;
  const bool still_reduces = iteration.loops.size() > 1;
  if (still_reduces) partial.reducer = stage.reducer;
  const ir::Exprs indices = ir::spatial_variables(partial);
  ir::Exprs shape;
  for (const ir::Expr& index : indices) shape.push_back(index->var->extent);
  if (ir::has_too_many_elements(shape)) {
    throw Refusal(fmt::format("the partial results would have shape {}, past the limit of {} elements",
                              ir::to_string(shape), ir::limits::extent));
  }
  const auto masked = [&](const ir::Reducer& reducer, ir::Exprs terms) {
    for (size_t n = 0; n < terms.size(); ++n)
      terms[n] = ir::substitute(ir::select(is_term, terms[n], reducer.identity[n]), positions);
    return terms;
  };
  const auto add_results = [&](const std::string& name, const ir::Exprs& place, const ir::Exprs& values) {
    ir::Exprs extents;
    for (const ir::Expr& index : place) extents.push_back(index->var->extent);
    for (const ir::Expr& value : values)
      partial.results.push_back(
          {ir::make_buffer({.name = name + "_partial", .dtype = value->dtype(), .shape = extents}), place,
           value});
  };
  if (still_reduces) {
    partial.terms = masked(*stage.reducer, stage.terms);
    partial.totals = stage.totals;
  } else if (!stage.companions.empty()) {
    throw Refusal(
        fmt::format("each part would have one term of {}; split the loop first", stage.companions[0].name));
  }
  add_results(stage.name, indices, still_reduces ? partial.totals : masked(*stage.reducer, stage.terms));
  for (ir::Companion companion : stage.companions) {
    companion.axes.insert(companion.axes.begin(), indices[0]);
    companion.terms = masked(*companion.reducer, companion.terms);
    if (std::ranges::count(partial.loops, companion.attachment.at, &ir::PlannedLoop::id) == 0)
      companion.attachment.at = factored;
    add_results(companion.name, companion.axes, companion.totals);
    partial.companions.push_back(std::move(companion));
  }
  return partial;
}

/// Has the terms of `stage` read the results of `partial`. A part's sums were rescaled to its own maximum.
void add_up_parts(Stage& stage, const Stage& partial, const ir::Expr& part, ir::LoopId across) {
  ir::Substitution parts;  // for each total
  auto result = partial.results.begin();
  const auto read = [&](const ir::Exprs& totals) {
    for (const ir::Expr& total : totals) {
      parts[total] = ir::load(result->buffer, ir::substitute(result->indices, {{partial.axes[0].var, part}}));
      ++result;
    }
  };
  read(stage.totals);
  for (const ir::Companion& companion : stage.companions) read(companion.totals);
  for (const ir::Companion& maximum : stage.companions) {
    for (const auto& [total, factor] : maximum.rescalings)
      parts[total] = parts[total] * ir::substitute(factor, {{maximum.previous, parts[maximum.totals[0]]}});
  }
  stage.terms = ir::substitute(stage.totals, parts);
  for (ir::Companion& companion : stage.companions) {
    companion.terms = ir::substitute(companion.totals, parts);
    companion.attachment.at = across;
  }
}

}  // namespace

Tensor Schedule::rfactor(const Loop& loop) {
  std::optional<Tensor> result;
  Edit::apply(state_, "rfactor", {}, {loop}, [&](Edit& edit) {
    const auto [index, position] = dsl::find_loop(edit.state(), loop);
    Stage& stage = edit.stages()[index];
    check_factorable(stage, stage.loops[position]);
    Stage partial = partial_stage(edit, stage, loop.id);
    // Loops that carry a mark or a tile are scheduled already, wherever they go.
    partial.touched = std::ranges::any_of(partial.loops, [&](const ir::PlannedLoop& moved) {
      return is_marked(moved) || !ir::PlanIndex(edit.plan()).attached_at(moved.id).empty();
    });

    const ir::Axis& factor = partial.axes[0];
    const ir::PlannedLoop across = edit.new_loop(loop.name + "_parts", AxisKind::reduction);
    const ir::Expr part = ir::loop_variable(across.name, factor.extent);
    stage.rewrites = ir::rewrites_of(stage, AxisKind::reduction, false);
    stage.axes.resize(ir::rank_of(stage));
    stage.axes.push_back({part, factor.extent, AxisKind::reduction, across.id});
    std::erase_if(stage.loops, is_reduction);
    stage.touched = !stage.rewrites.empty() || stage.write_cache ||
                    ir::PlanIndex(edit.plan()).has_attachments(stage) ||
                    std::ranges::any_of(stage.loops, is_marked);
    stage.loops.push_back(across);
    add_up_parts(stage, partial, part, across.id);

    result = edit.add_tensor(partial.results[0].buffer);
    const Tensor whole(stage.results[0].buffer);
    edit.step().tensors = {{dsl::find_tensor(edit.state(), whole), whole.name()}};
    edit.step().numbers = {std::ssize(partial.loops)};
    for (const Stage* changed : {&partial, &stage}) {
      edit.recheck(*changed);
      for (const ir::PlannedLoop& planned : changed->loops) edit.give(planned);
    }
    edit.stages().insert(edit.stages().begin() + static_cast<ptrdiff_t>(index), std::move(partial));
  });
  return *result;
}

}  // namespace lanewise
