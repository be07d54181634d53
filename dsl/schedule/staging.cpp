#include "dsl/schedule/staging.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "dsl/language/prints.h"
#include "dsl/language/size_checks.h"
#include "ir/bounds.h"
#include "ir/fused_product.h"
#include "ir/plan/queries.h"
#include "ir/printer.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using namespace ir;
using ir::Expr;

bool is_reduce_node(const Expr& e) { return e->op == Op::Reduce; }

void collect_outermost_reductions(const Expr& e, ExprSet& seen, Exprs& found) {
  if (!seen.insert(e).second) return;
  if (e->op == Op::Reduce) return found.push_back(e);
  for (const Expr& arg : e->args) collect_outermost_reductions(arg, seen, found);
}

/// Makes the first reduction of the stage's values its own, with every other one that has the same extents.
void adopt_reductions(Stage& stage) {
  Exprs reductions = serial_reductions(stage);
  std::erase_if(reductions, must_run_serially);
  if (reductions.empty()) return;

  // The stage gets axes of its own, since the same reduction may also stand inside one of its terms.
  Reduction first = reduction_of(reductions[0]);
  Substitution renamed;
  for (size_t n = 0; n < first.axes.size(); ++n) {
    first.extents[n] = substitute(first.extents[n], renamed);
    const Expr axis = loop_variable(first.axes[n]->var->name, first.axes[n]->var->extent);
    renamed[std::exchange(first.axes[n], axis)] = axis;
    stage.axes.push_back({axis, first.extents[n], AxisKind::reduction});
  }
  std::vector<ReducerRef> reducers;
  std::unordered_map<Expr, size_t> first_total;
  Substitution totals;
  for (const Expr& node : reductions) {
    Reduction reduction = reduction_of(node);
    if (reduction.axes.size() != first.axes.size()) continue;
    const Substitution same_axes = zip(reduction.axes, first.axes);
    if (substitute(reduction.extents, same_axes) != first.extents) continue;
    reduction = {reduction.reducer, substitute(reduction.values, same_axes), first.axes, first.extents};
    const auto [entry, is_new] = first_total.emplace(reduce(reduction, 0), stage.totals.size());
    if (is_new) {
      reducers.push_back(reduction.reducer);
      for (const Expr& term : reduction.values) {
        stage.terms.push_back(term);
        stage.totals.push_back(variable("total", term->type));
      }
    }
    totals[node] = stage.totals[entry->second + node->value.integer];
  }
  stage.reducer = joint_reducer(reducers);
  for (Result& result : stage.results) result.value = substitute(result.value, totals);
}

/// Maps to itself each node that `e` evaluates whatever its selects choose.
void keep_what_always_runs(const Expr& e, Substitution& kept) {
  if (!kept.emplace(e, e).second) return;
  const Exprs operands = e->op == Op::Select ? Exprs{e->args[0]}
                         : is_reduce_node(e) ? Exprs{reduction_of(e).extents[0]}
                                             : e->args;
  for (const Expr& operand : operands) keep_what_always_runs(operand, kept);
}

Expr run_only_where(const Expr& taken, const Expr& e, Substitution& done) {
  if (const auto found = done.find(e); found != done.end()) return found->second;
  Exprs args = e->args;
  for (Expr& arg : args) arg = run_only_where(taken, arg, done);
  const Expr rebuilt = with_args(e, std::move(args));
  if (!is_unbounded_reduction(rebuilt)) return done[e] = rebuilt;
  Reduction reduction = reduction_of(rebuilt);
  Expr& extent = reduction.extents[0];
  const bool is_guarded = extent->op == Op::Select && extent->args[0] == taken && extent->args[2] == Expr(0);
  if (!is_guarded) extent = select(taken, extent, 0);
  return done[e] = reduce(reduction, static_cast<int>(rebuilt->value.integer));
}

/// Reductions run on both sides of a select, and on the side not taken an extent from data could be anything.
/// So each side's get no trips unless `condition` picks it, except those that the select's own condition
/// runs.
Exprs guarded_operands_of(const Expr& choice, const Expr& condition) {
  Substitution kept;
  keep_what_always_runs(choice->args[0], kept);
  const auto guarded = [&](const Expr& taken, const Expr& side) {
    Substitution done = kept;
    return run_only_where(taken, side, done);
  };
  const Expr taken = without_prints(condition);
  return {choice->args[0], guarded(taken, choice->args[1]), guarded(!taken, choice->args[2])};
}

/// Guards the sides of the selects whose conditions `is_due` picks.
Expr empty_untaken_reductions(const Expr& value, const std::function<bool(const Expr&)>& is_due) {
  if (!has_node(value, is_unbounded_reduction)) return value;
  return Rewriter([&](const Expr& e) {
    if (e->op != Op::Select || !is_due(e->args[0])) return e;
    return with_args(e, guarded_operands_of(e, e->args[0]));
  })(value);
}

/// Gives a stage of its own to each reduction that several elements, or several terms, share.
class Hoister {
 public:
  Hoister(const Definition& definition, std::vector<Stage>& stages)
      : definition_(definition), stages_(stages) {
    for (const Expr& e : expressions_of(definition)) has_unbounded_ |= has_node(e, is_unbounded_reduction);
  }

  Expr operator()(const Expr& e, bool inside_reduction) {
    Substitution& done = done_[inside_reduction ? 1 : 0];
    if (const auto found = done.find(e); found != done.end()) return found->second;
    const bool is_guard_open = has_unbounded_ && e->op == Op::Select && has_reduction(e->args[0]);
    Exprs args = is_guard_open ? guarded_operands(e, inside_reduction) : e->args;
    for (Expr& arg : args) arg = (*this)(arg, inside_reduction || e->op == Op::Reduce);
    Expr result = with_args(e, std::move(args));
    if (e->op == Op::Reduce && is_shared(result, inside_reduction)) result = hoist(result);
    return done[e] = result;
  }

 private:
  /// Of a select whose condition holds a reduction. If that will be the stage's own, its total can guard the
  /// reductions that run after it, in make_stage. Any other must take its guard along now.
  Exprs guarded_operands(const Expr& choice, bool inside_reduction) {
    const Expr condition = (*this)(choice->args[0], inside_reduction);
    const auto holds_unbounded = [](const Expr& e) { return has_node(e, is_unbounded_reduction); };
    const auto may_run_earlier = [&](const Expr& e) {
      return is_reduce_node(e) && (std::ranges::any_of(e->args, holds_unbounded) ||
                                   (is_unbounded_reduction(e) && is_shared(e, inside_reduction)));
    };
    const bool can_wait = has_reduction(condition) && !has_node(condition, must_run_serially) &&
                          !has_node(choice->args[1], may_run_earlier) &&
                          !has_node(choice->args[2], may_run_earlier);
    return can_wait ? choice->args : guarded_operands_of(choice, condition);
  }

  /// The compute's axes that `reduction` depends on.
  [[nodiscard]] Exprs axes_of(const Expr& reduction) const {
    Exprs axes = definition_.axes;
    std::erase_if(axes, [&](const Expr& axis) { return !uses(reduction, axis); });
    return axes;
  }

  [[nodiscard]] bool is_shared(const Expr& reduction, bool inside_reduction) const {
    const Exprs axes = axes_of(reduction);
    const auto repeats_it = [&](const Expr& axis) {
      return axis->range.high > 0 && std::ranges::count(axes, axis) == 0;
    };
    const auto is_outer_axis = [&](const Expr& var) {
      return is_index(var) && !is_size(var) && !is_step(var) && std::ranges::count(axes, var) == 0;
    };
    const auto reads_self = [&](const Expr& read) { return read->buffer->definition.get() == &definition_; };
    return (inside_reduction || definition_.scan || definition_.scatter ||
            std::ranges::any_of(definition_.axes, repeats_it)) &&
           std::ranges::none_of(free_variables(reduction), is_outer_axis) &&
           std::ranges::none_of(loads_in(reduction), reads_self);
  }

  Expr hoist(const Expr& reduction) {
    Expr& read = hoisted_[reduction];
    if (!read.defined()) {
      const Exprs axes = axes_of(reduction);
      Exprs shape;
      for (const Expr& axis : axes) shape.push_back(axis->var->extent);
      const Buffer buffer = make_buffer({.name = definition_.names[0] + "_" + reduction->reducer->name,
                                         .dtype = reduction->dtype(),
                                         .shape = shape});
      stages_.push_back(make_stage(buffer, axes, reduction));
      read = load(buffer, axes);
    }
    return read;
  }

  const Definition& definition_;
  std::vector<Stage>& stages_;
  bool has_unbounded_ = false;
  std::array<Substitution, 2> done_;
  Substitution hoisted_;
};

Stage plain_stage(std::vector<Result> results, const Exprs& axes) {
  Stage stage = {.name = results[0].buffer->name, .results = std::move(results)};
  for (const Expr& axis : axes) stage.axes.push_back({axis, axis->var->extent});
  return stage;
}

/// A recurrence keeps all its tensors, since they read each other.
std::vector<Buffer> with_unread_members(const std::vector<Buffer>& tensors) {
  const Definition& definition = *tensors[0]->definition;
  std::vector<Buffer> all = definition.selves.empty() ? tensors : std::vector<Buffer>{};
  for (size_t n = 0; n < definition.selves.size(); ++n) {
    BufferNode unread = *definition.selves[n];
    unread.definition = tensors[0]->definition;
    unread.member = n;
    const auto found = std::ranges::find(tensors, n, &BufferNode::member);
    all.push_back(found != tensors.end() ? *found : make_buffer(unread));
  }
  return all;
}

}  // namespace

bool is_unbounded(const Expr& extent) {
  constexpr int64_t too_long = int64_t{1} << 30;
  const std::optional<Expr> largest = largest_extent(extent);
  return !largest || (extent->reads_memory && (*largest)->range.low >= too_long);
}

bool is_unbounded_reduction(const Expr& e) {
  return is_reduce_node(e) && std::ranges::any_of(reduction_of(e).extents, is_unbounded);
}

bool must_run_serially(const Expr& e) {
  return is_reduce_node(e) && std::ranges::any_of(reduction_of(e).extents, [](const Expr& extent) {
           return !largest_extent(extent) && (has_prints(extent) || has_reduction(extent));
         });
}

Stage with_own_reduction(Stage stage) {
  adopt_reductions(stage);
  const auto is_reduced_here = [&](const Expr& condition) {
    return has_reduction(condition) || uses_any(condition, stage.totals);
  };
  for (Expr& term : stage.terms) term = empty_untaken_reductions(term, is_reduced_here);
  for (Result& result : stage.results) result.value = empty_untaken_reductions(result.value, is_reduced_here);
  return stage;
}

Stage make_stage(const Buffer& buffer, const Exprs& axes, const Expr& value) {
  return with_own_reduction(plain_stage({{buffer, axes, value}}, axes));
}

Exprs serial_reductions(const Stage& stage) {
  Exprs reductions;
  ExprSet seen;
  for (const Expr& term : stage.terms) collect_outermost_reductions(term, seen, reductions);
  for (const Result& result : stage.results) collect_outermost_reductions(result.value, seen, reductions);
  return reductions;
}

Exprs shape_along(const std::string& name, const Exprs& axes) {
  Exprs shape;
  for (const Expr& axis : axes) shape.push_back(axis->var->extent);
  if (shape.size() > limits::rank || has_too_many_elements(shape)) {
    throw Refusal(fmt::format("{} would have shape {}, past the limit of {} dimensions or {} elements", name,
                              to_string(shape), limits::rank, limits::extent));
  }
  return shape;
}

Stage stage_of_values(const std::string& name, const Exprs& axes, const Exprs& values) {
  const Exprs shape = shape_along(name, axes);
  std::vector<Result> results;
  for (const Expr& value : values)
    results.push_back({make_buffer({.name = name, .dtype = value->dtype(), .shape = shape}), axes, value});
  return plain_stage(std::move(results), axes);
}

Stage running_sum(const std::string& name, const Exprs& axes, const Expr& term, DType type) {
  const Expr total = variable("total", {type});
  Stage stage = stage_of_values(name, axes, {total});
  stage.axes.back().kind = AxisKind::ordered;
  stage.scan = {simple_reducer(Op::Add, type), {cast(type, term)}, {total}};
  return stage;
}

Exprs results_at(const Stage& stage, const Exprs& place) {
  Exprs loads;
  for (const Result& result : stage.results) loads.push_back(load(result.buffer, place));
  return loads;
}

std::vector<Stage> stages_of(const std::vector<Buffer>& tensors) {
  const Definition& definition = *tensors[0]->definition;
  const std::vector<Buffer> members = with_unread_members(tensors);
  bool reads_other_threads = false;
  Rewriter read_members([&](const Expr& e) {
    const auto self = std::ranges::find(definition.selves, e->buffer);
    if (self == definition.selves.end()) return e;
    Exprs place(e->indices().begin(), e->indices().end()), own = definition.axes;
    own[definition.ordered_axis] = place[definition.ordered_axis];
    reads_other_threads |= place != own;
    return load(members[self - definition.selves.begin()], place);
  });
  std::vector<Stage> stages;
  Hoister hoist(definition, stages);
  const auto prepared = [&](const Expr& written) {
    const Expr e =
        empty_untaken_reductions(guard_prints(mark_fused_products(written)), std::not_fn(has_reduction));
    return hoist(definition.selves.empty() ? e : read_members(e), false);
  };

  std::optional<Scan> scan;
  if (definition.scan) scan = {definition.scan, definition.values};
  for (size_t n = 0; scan && n < scan->terms.size(); ++n)
    scan->totals.push_back(variable("total", scan->terms[n]->type));
  std::vector<Result> results;
  for (const Buffer& tensor : members) {
    results.push_back({tensor, definition.scatter ? definition.indices : definition.axes,
                       (scan ? scan->totals : definition.values)[tensor->member], definition.scatter});
  }
  Stage stage = plain_stage(results, definition.axes);
  stage.scan = scan;
  stage = map_expressions(std::move(stage), prepared);
  if (!scan && !definition.scatter) stage = with_own_reduction(std::move(stage));
  if (definition.ordered_axis >= 0) stage.axes[definition.ordered_axis].kind = AxisKind::ordered;
  stage.reversed = definition.reversed;
  stage.launch_per_step = reads_other_threads;
  stages.push_back(std::move(stage));
  return stages;
}

}  // namespace lanewise::dsl
