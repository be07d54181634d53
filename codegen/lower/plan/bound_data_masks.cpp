#include <algorithm>

#include "codegen/lower/passes.h"
#include "codegen/lower/plan/added_stages.h"
#include "ir/bounds.h"
#include "ir/masks.h"
#include "ir/plan/cooperation.h"
#include "ir/plan/iteration.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr int64_t threads = 256;

/// For each spatial axis, how many of its points a block keeps together while it reduces.
std::vector<int64_t> tile_of(const Stage& stage) {
  const Exprs extents = spatial_extents(stage);
  const Iteration iteration = iterate(stage, extents);
  ExprSet inside;
  bool is_reducing = false;
  for (const LoopInstance& loop : iteration.loops) {
    is_reducing |= is_reduction(loop.planned);
    if (is_reducing || is_thread_bound(loop.planned)) inside.insert(loop.var);
  }
  std::vector<int64_t> tile;
  for (const Expr& position : std::span(iteration.positions).first(extents.size()))
    tile.push_back(
        window_of(position, [&](const Expr& e) { return inside.contains(e); }).value_or(Window{}).extent);
  return tile;
}

/// Gives a stage's last axis loops that the threads of a block share.
void reduce_across_threads(Stage& stage, const Expr& var, const Exprs& terms) {
  const Split split = {invent_loop_id(), {invent_loop_id(), invent_loop_id()}, {inferred_factor, threads}};
  stage.axes.push_back({var, var->var->extent, AxisKind::reduction, split.whole});
  stage.rewrites.emplace_back(split);
  stage.loops.push_back({split.parts[1], "thread", AxisKind::reduction, LoopKind::bound, thread_x});
  stage.loops.push_back({split.parts[0], "pass", AxisKind::reduction});
  // The least of each even term, and the greatest of each odd one.
  std::vector<ReducerRef> reducers;
  const Exprs place = spatial_variables(stage);
  Exprs shape;
  for (const Expr& index : place) shape.push_back(index->var->extent);
  for (const Expr& term : stage.terms = terms) {
    reducers.push_back(simple_reducer(reducers.size() % 2 == 0 ? Op::Min : Op::Max, term->dtype()));
    stage.totals.push_back(variable("total", term->type));
    stage.results.push_back({make_buffer({.name = stage.name, .dtype = term->dtype(), .shape = shape}), place,
                             stage.totals.back()});
  }
  stage.reducer = joint_reducer(reducers);
}

/// The stages that find, for each tile of `stage`, the first and the last term that its mask may let through.
class TermBounds {
 public:
  TermBounds(const Stage& stage, const Expr& mask, const Axis& axis) : axis_(axis) {
    const std::vector<int64_t> tile = tile_of(stage);
    Exprs shape;
    std::vector<size_t> used;
    for (size_t d = 0; d < tile.size(); ++d) {
      if (!uses(mask, stage.axes[d].var)) continue;
      used.push_back(d);
      shape.push_back(ceil_div(stage.axes[d].extent, tile[d]));
      place_.push_back(stage.axes[d].var / tile[d]);
      points_ *= tile[d];
    }
    shape.resize(std::max<size_t>(shape.size(), 1), 1);
    place_.resize(shape.size(), 0);
    AddedStage added = begin_stage(stage.name + "_bounds", shape);
    bounds_ = std::move(added.stage);
    ranges_ = {
        .name = stage.name + "_range", .axes = bounds_.axes, .attachment = Attachment{added.block, local}};
    for (Axis& own : ranges_.axes) ranges_.loops.push_back({own.loop = invent_loop_id(), "tile"});
    added.all_axes.whole = added.block;
    bounds_.rewrites = {added.all_axes};
    bounds_.loops.resize(1);

    point_ = loop_variable("point", points_);
    Substitution in_tile;
    Expr rest = point_;
    for (size_t n = 0; n < used.size(); ++n) {
      const Axis& own = stage.axes[used[n]];
      in_tile[own.var] = minimum(bounds_.axes[n].var * tile[used[n]] + rest % tile[used[n]], own.extent - 1);
      rest = rest / tile[used[n]];
    }
    may_hold_ = relaxed(substitute(mask, in_tile), 0);
  }

  [[nodiscard]] bool says_something() const { return may_hold_->reads_memory; }

  /// Returns a condition that holds between the bounds.
  Expr add_stages(std::vector<Stage>& stages) {
    if (!row_values_.empty()) {
      reduce_across_threads(ranges_, point_, row_values_);
      for (size_t n = 0; n < limits_.size(); ++n)
        may_hold_ = substitute(may_hold_,
                               {{limits_[n], load(ranges_.results[n].buffer, ranges_.results[n].indices)}});
      stages.push_back(ranges_);
    }
    const DType type = axis_.var->range.high < highest(i32).integer ? i32 : i64;
    const Expr position = cast(type, axis_.var);
    reduce_across_threads(bounds_, axis_.var,
                          {select(may_hold_, position, constant(type, highest(type))),
                           select(may_hold_, position, constant(type, -1.0))});
    stages.push_back(bounds_);
    return le(load(bounds_.results[0].buffer, place_), position) &&
           le(position, load(bounds_.results[1].buffer, place_));
  }

 private:
  /// The least and the greatest of one side of a comparison, over the tile.
  std::pair<Expr, Expr> range_of(const Expr& side) {
    if (!uses(side, point_)) return {side, side};
    for (int n = 0; n < 2; ++n) {
      row_values_.push_back(side);
      limits_.push_back(variable("limit", side->type));
    }
    return {limits_[limits_.size() - 2], limits_.back()};
  }

  /// Holds for a term wherever `e` does at some point of the tile.
  Expr relaxed(const Expr& e, int depth) {
    constexpr int deepest = 8;
    if (!uses(e, point_)) return e;
    if ((e->op == Op::And || e->op == Op::Or) && depth < deepest) {
      const Expr first = relaxed(e->args[0], depth + 1);
      return binary(e->op, first, relaxed(e->args[1], depth + 1));
    }
    const auto is_mixed = [&](const Expr& side) { return uses(side, point_) && uses(side, axis_.var); };
    if (!is_comparison(e->op) || e->op == Op::Ne || is_index(e->args[0]) ||
        !is_integer(e->args[0]->dtype()) || std::ranges::any_of(e->args, is_mixed))
      return boolean(true);
    const auto [least_left, most_left] = range_of(e->args[0]);
    const auto [least_right, most_right] = range_of(e->args[1]);
    return e->op == Op::Eq ? le(least_left, most_right) && le(least_right, most_left)
                           : binary(e->op, least_left, most_right);
  }

  const Axis& axis_;
  Stage ranges_, bounds_;
  Exprs place_;  // of the stage's tile
  int64_t points_ = 1;
  Expr point_, may_hold_;
  Exprs row_values_, limits_;
};

/// The conditions that all of the stage's terms are under, and that read stored tensors along `axis` alone.
Expr data_mask_of(const PlanIndex& plan, const Stage& stage, const Axis& axis) {
  Exprs conditions = conjuncts(unmasked(stage).mask);
  std::erase_if(conditions, [&](const Expr& condition) {
    const auto lacks_it = [&](const Companion& companion) {
      return std::ranges::count(conjuncts(unmasked(*companion.reducer, companion.terms).mask), condition) ==
             0;
    };
    const auto is_out_of_reach = [&](const Expr& e) {
      const Stage* producer = plan.producer(e->buffer);
      const auto is_it = [&](const Axis& other) {
        return other.var == e && other.kind != AxisKind::parallel;
      };
      return e->op == Op::Print || e->op == Op::Reduce ||
             (producer != nullptr && (producer->attachment || producer == &stage)) ||
             (e != axis.var && std::ranges::any_of(stage.axes, is_it));
    };
    return std::ranges::none_of(loads_in(condition),
                                [&](const Expr& read) { return uses(read, axis.var); }) ||
           has_node(condition, is_out_of_reach) || std::ranges::any_of(stage.companions, lacks_it);
  });
  return all_of(conditions);
}

}  // namespace

Plan bound_data_masks(Plan plan) {
  constexpr int64_t fewest_terms = 256;
  const PlanIndex index(plan);
  std::vector<Stage> stages;
  for (const Stage& given : plan.stages) {
    Stage stage = given;
    const bool is_tiled =
        !stage.attachment && stage.reducer && !ordered_axis(stage) && !cooperation_in(index, given).empty();
    const Axis* axis = is_tiled || !stage.companions.empty() ? &given.axes.back() : nullptr;
    if (axis != nullptr && !stage.attachment && largest_extent(axis->extent) &&
        axis->var->range.high >= fewest_terms) {
      if (const Expr mask = data_mask_of(index, given, *axis); !is_true(mask)) {
        TermBounds bounds(given, mask, *axis);
        if (bounds.says_something()) stage.may_count = bounds.add_stages(stages);
      }
    }
    stages.push_back(std::move(stage));
  }
  plan.stages = std::move(stages);
  return plan;
}

}  // namespace lanewise::codegen
