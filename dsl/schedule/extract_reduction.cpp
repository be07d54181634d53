#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/prints.h"
#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::Refusal;
using ir::Stage;

/// A stage, and a Reduce node in its formula.
struct Choice {
  Stage reader;
  ir::Expr reduction;
};

Choice serial_reduction(const Stage& stage, int number) {
  const Stage reader = dsl::without_own_serial_reduction(stage);
  const ir::Exprs reductions = dsl::serial_reductions(reader);
  if (number >= 0 && number < std::ssize(reductions)) return {reader, reductions[number]};
  throw Refusal(
      fmt::format("{} has no serial reduction number {}: it has {}, besides the one that its loops run",
                  reader.name, number, reductions.size()));
}

Choice own_reduction(const Stage& stage) {
  const Stage reader = dsl::without_own_reduction(stage);
  const ir::Exprs others = dsl::serial_reductions(stage);
  for (const ir::Expr& reduction : dsl::serial_reductions(reader)) {
    if (std::ranges::count(others, reduction) == 0) return {reader, reduction};
  }
  throw Refusal(fmt::format("{} must run a reduction in loops that no step has changed", stage.name));
}

void check_can_run_first(const ir::Plan& plan, const Stage& stage, const ir::Expr& reduction) {
  const auto refuse = [&](std::string_view reason) {
    throw Refusal(fmt::format("{} cannot run ahead of {}: {}", ir::brief(reduction), stage.name, reason));
  };
  if (ir::uses_any(reduction, stage.totals)) refuse("it depends on that stage's own reduction");
  for (const ir::Companion& companion : stage.companions) {
    if (ir::uses_any(reduction, companion.totals))
      refuse(fmt::format("it depends on {}, which is computed there", companion.name));
  }
  if (dsl::has_prints(reduction)) refuse("it would print for other elements");
  if (dsl::must_run_serially(reduction))
    refuse("its extent needs another reduction; bound it with minimum()");
  const ir::PlanIndex index(plan);
  for (const ir::Expr& read : ir::loads_in(reduction)) {
    const Stage* producer = index.producer(read->buffer);
    if (producer != nullptr && (producer == &stage || producer->attachment))
      refuse(fmt::format("it reads {}, which is computed there", read->buffer->name));
  }
  // A tensor is a box, so it may have elements that the stage never reaches, where data could be anything.
  for (const ir::Axis& axis : stage.axes) {
    if (!ir::uses(reduction, axis.var) || ir::only_of_sizes(axis.extent)) continue;
    if (!ir::largest_extent(axis.extent) || ir::has_node(reduction, dsl::is_unbounded_reduction))
      refuse(fmt::format("its extent, or that of {}, depends on data; bound it with minimum()",
                         axis.var->var->name));
  }
}

/// The stage's axes that a reduction uses. Those that all its reads share come first, as a batch does.
ir::Exprs place_of(const Stage& stage, const ir::Expr& reduction) {
  const ir::Exprs reads = ir::loads_in(reduction);
  ir::Exprs batch, others;
  for (const ir::Axis& axis : stage.axes) {
    const auto uses_axis = [&](const ir::Expr& e) { return ir::uses(e, axis.var); };
    if (uses_axis(reduction)) (std::ranges::all_of(reads, uses_axis) ? batch : others).push_back(axis.var);
  }
  batch.insert(batch.end(), others.begin(), others.end());
  return batch;
}

Stage stage_for(const ir::Expr& reduction, const ir::Exprs& place, const std::string& name) {
  ir::Exprs axes;
  for (const ir::Expr& index : place) axes.push_back(ir::loop_variable(index->var->name, index->var->extent));
  const ir::Buffer buffer =
      ir::make_buffer({.name = name, .dtype = reduction->dtype(), .shape = dsl::shape_along(name, axes)});
  return dsl::make_stage(buffer, axes, ir::substitute(reduction, ir::zip(place, axes)));
}

/// Whether `stored` has the same formula as `fresh` up to the names of its variables, and is kept whole.
bool gives_same_tensor(const Stage& stored, const Stage& fresh) {
  if (stored.attachment || stored.reducer != fresh.reducer || stored.axes.size() != fresh.axes.size())
    return false;
  ir::Substitution renamed = ir::zip(fresh.totals, stored.totals);
  for (size_t n = 0; n < fresh.axes.size(); ++n) {
    const ir::Axis &axis = fresh.axes[n], &other = stored.axes[n];
    if (axis.kind != other.kind || ir::substitute(axis.extent, renamed) != other.extent) return false;
    renamed[axis.var] = other.var;
  }
  return ir::substitute(fresh.terms, renamed) == stored.terms &&
         ir::substitute(fresh.results[0].indices, renamed) == stored.results[0].indices &&
         ir::substitute(fresh.results[0].value, renamed) == stored.results[0].value;
}

}  // namespace

Tensor Schedule::extract_reduction(const Tensor& tensor, int number) {
  ir::Buffer result;
  Edit::apply(state_, "extract_reduction", {tensor}, {}, [&](Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor);
    const Choice choice =
        number == -1 ? own_reduction(edit.stages()[index]) : serial_reduction(edit.stages()[index], number);
    const Stage& reader = choice.reader;
    const ir::Expr& reduction = choice.reduction;
    check_can_run_first(edit.plan(), reader, reduction);
    const ir::Exprs place = place_of(reader, reduction);
    const Stage fresh = stage_for(reduction, place, reader.name + "_" + reduction->reducer->name);

    size_t first = 0;  // what the steps of an iterate have left is out of date after them
    for (const ir::Repetition& repetition : edit.plan().repetitions) {
      if (const size_t end = ir::stages_of(edit.plan(), repetition).second; end <= index)
        first = std::max(first, end);
    }
    const auto earlier = std::span(edit.plan().stages).subspan(first, index - first);
    const auto same =
        std::ranges::find_if(earlier, [&](const Stage& other) { return gives_same_tensor(other, fresh); });
    const bool is_new = same == earlier.end();
    result = is_new ? edit.insert_stage(fresh, index).buffer() : same->results[0].buffer;
    Stage& changed = edit.stage(is_new ? index + 1 : index);
    for (const ir::PlannedLoop& loop : changed.loops) {
      if (!reader.reducer && ir::is_reduction(loop)) edit.retire(loop.id, "its reduction was extracted");
    }
    changed = ir::map_expressions(
        reader, [&](const ir::Expr& e) { return ir::substitute(e, {{reduction, ir::load(result, place)}}); });
    edit.step().numbers = {number};
  });
  return Tensor(result);
}

}  // namespace lanewise
