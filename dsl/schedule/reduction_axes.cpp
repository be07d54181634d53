// Steps that change which terms the axes of a reduction count.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/masks.h"
#include "ir/nest/factors.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Op;
using ir::Refusal;

/// Only the terms first, first + period, ... count.
struct Phase {
  ir::Expr condition, first;
  int64_t period = 1;
};

/// From a condition such as (y - var) % 2 == 0.
std::optional<Phase> phase_of(const ir::Expr& condition, const ir::Expr& var, const ir::Exprs& reduced) {
  constexpr int64_t longest_period = 1024;
  if (condition->op != Op::Eq || !ir::is_index(condition->args[0]) || condition->reads_memory) return {};
  const ir::Affine sides(condition->args[0] - condition->args[1]);
  if (sides.terms.size() != 1 || std::abs(sides.terms[0].coefficient) != 1 ||
      sides.terms[0].atom->op != Op::Mod)
    return {};
  const ir::Exprs& operands = sides.terms[0].atom->args;
  const int64_t period = ir::as_integer(operands[1]).value_or(0),
                wanted = -sides.constant * sides.terms[0].coefficient;
  const int64_t step = ir::Affine(operands[0]).coefficient_of(var);
  const ir::Expr rest = operands[0] - var * step - wanted;
  if (period > longest_period || wanted < 0 || wanted >= period || ir::uses_any(rest, reduced)) return {};
  for (int64_t inverse = 1; inverse < period; ++inverse) {
    if ((step % period * inverse + 1) % period == 0) return Phase{condition, rest * inverse % period, period};
  }
  return {};
}

/// The sum that `leaf` is, if it is exact to add its terms to a sum of the leaf's type instead.
std::optional<ir::Reduction> inner_sum(const ir::Expr& leaf) {
  constexpr int64_t most_bytes_summed = 1 << 16;
  const ir::Expr& node = leaf->op == Op::Cast ? leaf->args[0] : leaf;
  if (node->op != Op::Reduce || !ir::is_sum(*node->reducer)) return {};
  ir::Reduction sum = ir::reduction_of(node);
  const auto has_terms = [](const ir::Expr& extent) {
    return ir::only_of_sizes(extent) && extent->range.low > 0;
  };
  if (!std::ranges::all_of(sum.extents, has_terms)) return {};
  if (node == leaf) return sum;
  const bool cannot_wrap = node->dtype() == i32 &&
                           ir::product(sum.extents)->range.high <= most_bytes_summed &&
                           ir::exact_factors(sum.values[0], [](const ir::Expr&) { return true; });
  sum.values[0] = ir::cast(leaf->dtype(), sum.values[0]);
  return cannot_wrap ? std::optional(sum) : std::nullopt;
}

}  // namespace

void Schedule::compress(const Loop& loop) {
  dsl::Edit::apply(state_, "compress", {}, {loop}, [&](dsl::Edit& edit) {
    ir::Stage& stage = edit.stage(dsl::find_loop(edit.state(), loop).stage);
    const auto axis = std::ranges::find(stage.axes, loop.id, &ir::Axis::loop);
    if (axis == stage.axes.end() || axis->kind != ir::AxisKind::reduction ||
        !ir::only_of_sizes(axis->extent) || !stage.companions.empty() || ir::ordered_axis(stage))
      throw Refusal(fmt::format("{} must be an axis of a plain reduction, as it was defined", loop.name));
    ir::Exprs reduced;
    for (const ir::Axis& other : std::span(stage.axes).subspan(ir::rank_of(stage))) {
      if (ir::uses(other.extent, axis->var))
        throw Refusal(fmt::format("the extent of {} depends on {}", other.var->var->name, loop.name));
      reduced.push_back(other.var);
    }
    std::optional<Phase> phase;
    for (const ir::Expr& condition : ir::conjuncts(ir::unmasked(stage).mask))
      phase = phase ? phase : phase_of(condition, axis->var, reduced);
    if (!phase) {
      throw Refusal(fmt::format(
          "its terms need a mask such as (y - {0}) % 2 == 0, that lets every few {0} through", loop.name));
    }
    const ir::Expr var = ir::loop_variable(axis->var->var->name, ir::ceil_div(axis->extent, phase->period));
    stage.terms = ir::substitute(ir::substitute(stage.terms, {{phase->condition, ir::boolean(true)}}),
                                 {{axis->var, var * phase->period + phase->first}});
    axis->var = var;
    axis->extent = ir::ceil_div(axis->extent - phase->first, phase->period);
  });
}

void Schedule::fuse_sums(const Tensor& tensor) {
  dsl::Edit::apply(state_, "fuse_sums", {tensor}, {}, [&](dsl::Edit& edit) {
    ir::Stage& stage = edit.stage(dsl::find_stage(edit.state(), tensor));
    if (!stage.reducer || !ir::is_sum(*stage.reducer) || !is_float(stage.terms[0]->dtype()) ||
        stage.touched || stage.attachment || !stage.companions.empty() || ir::ordered_axis(stage))
      throw Refusal(fmt::format("{} must be a plain sum of floats that no step has changed", stage.name));
    dsl::check_is_silent(stage);
    ir::Exprs leaves = ir::leaves_of_product(stage.terms[0]);
    const auto leaf =
        std::ranges::find_if(leaves, [](const ir::Expr& e) { return inner_sum(e).has_value(); });
    if (leaf == leaves.end())
      throw Refusal(
          fmt::format("the term of {} must be a sum of a fixed length, times any factors", stage.name));
    const ir::Reduction sum = *inner_sum(*leaf);
    if (stage.loops.size() + sum.axes.size() > ir::limits::loops_per_stage)
      throw Refusal(fmt::format("a stage has at most {} loops", ir::limits::loops_per_stage));
    ir::Substitution own;
    for (size_t n = 0; n < sum.axes.size(); ++n) {
      const std::string& name = sum.axes[n]->var->name;
      stage.loops.push_back(edit.new_loop(name, ir::AxisKind::reduction));
      stage.axes.push_back({own[sum.axes[n]] = ir::loop_variable(name, sum.extents[n]), sum.extents[n],
                            ir::AxisKind::reduction, edit.give(stage.loops.back()).id});
    }
    *leaf = ir::substitute(sum.values[0], own);
    stage.terms[0] = std::accumulate(leaves.begin() + 1, leaves.end(), leaves[0], std::multiplies{});
  });
}

}  // namespace lanewise
