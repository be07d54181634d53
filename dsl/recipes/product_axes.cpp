#include "dsl/recipes/product_axes.h"

#include <algorithm>
#include <set>

#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/factors.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// axis = outer * factor + inner
struct Digits {
  ir::Expr outer, inner;
  int64_t factor;

  Digits(const ir::Axis& axis, int64_t inner_extent)
      : outer(ir::loop_variable(axis.var->var->name, ir::ceil_div(axis.extent, inner_extent))),
        inner(ir::loop_variable(axis.var->var->name, inner_extent)),
        factor(inner_extent) {}
  [[nodiscard]] ir::Expr whole() const { return outer * factor + inner; }
};

bool is_streamed(const Structure& stage, const Read& read) {
  return read.in_terms && !without(read.axes, stage.spatial).empty();
}

bool shows_axes(const Structure& stage, const Read& read, size_t axis, const Digits& digits) {
  const ir::Exprs indices = ir::substitute(read.indices, {{stage.stage.axes[axis].var, digits.whole()}});
  const auto count = [&](const ir::Expr& var) {
    return std::ranges::count_if(indices, [&](const ir::Expr& index) { return ir::uses(index, var); });
  };
  const auto has_both = [&](const ir::Expr& index) {
    return ir::uses(index, digits.outer) && ir::uses(index, digits.inner);
  };
  if (count(digits.outer) > 0 && count(digits.inner) > 0) return std::ranges::none_of(indices, has_both);
  return contains(stage.spatial, axis) && std::ranges::any_of(stage.reads, [&](const Read& other) {
           return is_streamed(stage, other) && contains(other.axes, axis) &&
                  !without(without(read.axes, other.axes), stage.reduced).empty();
         });
}

std::optional<Digits> hidden_axes(const Structure& stage, size_t axis) {
  const ir::Axis& whole = stage.stage.axes[axis];
  if (!ir::only_of_sizes(whole.extent)) return {};
  for (const Read& read : stage.reads) {
    if (!is_streamed(stage, read)) continue;
    std::set<int64_t> divisors;
    ir::for_each_node(read.indices, [&](const ir::Expr& e) {
      if ((e->op != ir::Op::Div && e->op != ir::Op::Mod) || !ir::is_index(e) ||
          e->args[1]->op != ir::Op::Const)
        return;
      const int64_t step = ir::Affine(e->args[0]).coefficient_of(whole.var);
      if (step == 1 || (step != 0 && e->op == ir::Op::Mod)) divisors.insert(e->args[1]->value.integer);
    });
    for (const int64_t divisor : divisors) {
      if (divisor < stage.extent(axis) && shows_axes(stage, read, axis, {whole, divisor}))
        return Digits(whole, divisor);
    }
  }
  return {};
}

/// Splits the loops, and returns the stage as it would be if each were an axis.
ir::Stage split_hidden_axes(Schedule& schedule, const Structure& stage) {
  for (size_t axis = 0; axis < stage.stage.axes.size(); ++axis) {
    const std::optional<Digits> digits = hidden_axes(stage, axis);
    if (!digits) continue;
    const auto [outer, inner] = schedule.split(stage.loop(axis), digits->factor);
    const ir::Axis& whole = stage.stage.axes[axis];
    const ir::Substitution parted = {{whole.var, digits->whole()}};
    // Past the axis's end, a read would seem to need more padding than it has.
    const ir::PlanIndex plan(schedule.plan());
    ir::Rewriter unpadded([&](const ir::Expr& e) { return plan.only_pads_with_zeros(e) ? e->args[1] : e; });
    ir::Stage split = ir::map_expressions(
        stage.stage, [&](const ir::Expr& e) { return ir::substitute(unpadded(e), parted); });
    for (ir::Result& result : split.results) result.indices = ir::substitute(result.indices, parted);
    split.axes[axis] = {digits->inner, digits->factor, whole.kind, inner.id};
    split.axes.insert(split.axes.begin() + static_cast<ptrdiff_t>(axis),
                      {digits->outer, digits->outer->var->extent, whole.kind, outer.id});
    return split_hidden_axes(schedule, Structure(schedule, split));
  }
  return stage.stage;
}

/// Returns false if no factor gathers along an axis that the others lack, or along the reduction.
bool stage_one_gather(Schedule& schedule, const Structure& stage) {
  const ir::Exprs leaves = ir::leaves_of_product(ir::unmasked(stage.stage).values[0]);
  for (const ir::Expr& leaf : leaves) {
    const Axes own = stage.axes_in(leaf);
    Axes alone = without(own, stage.reduced);
    for (const ir::Expr& other : leaves) {
      if (!without(without(stage.axes_in(other), own), stage.reduced).empty())
        alone = without(alone, stage.axes_in(other));
    }
    if (without(stage.spatial, own).empty() || without(own, stage.spatial).empty()) continue;
    for (const ir::Expr& read : ir::loads_in(leaf)) {
      const Axes gathering = stage.axes_that_gather(read);
      const bool is_table = read->indices().size() == 1;
      if (is_table || without(without(gathering, alone), stage.reduced) == gathering) continue;
      schedule.reindex(Tensor(read->buffer), stage.loops(own));
      return true;
    }
  }
  return false;
}

}  // namespace

bool has_hidden_axes(const Structure& stage, size_t axis) { return hidden_axes(stage, axis).has_value(); }

bool may_hide_a_product(const Structure& stage) {
  return stage.points(stage.reduced) >= ir::shortest_reduction &&
         std::ranges::any_of(stage.spatial, [&](size_t axis) { return has_hidden_axes(stage, axis); });
}

bool with_product_axes(const Recipe& recipe, bool (*apply)(const Recipe&)) {
  Schedule& s = recipe.s;
  const Structure& root = recipe.root;
  if (!root.stage.reducer) return false;
  bool is_plain = std::ranges::none_of(root.reads, &Read::is_gather);
  for (size_t axis = 0; axis < root.stage.axes.size(); ++axis)
    is_plain = is_plain && !has_hidden_axes(root, axis);
  const auto rearranged = [&] {
    const auto current = [&] { return Structure(s, *ir::producer_of(s.plan(), root.tensor.buffer())); };
    for (int factor = 0; factor < 2 && stage_one_gather(s, current());) ++factor;
    const Structure split(s, split_hidden_axes(s, current()));
    // The loops that are left after rfactor would count as scheduled.
    const bool may_factor = recipe.may_factor && split.stage.axes.size() == root.stage.axes.size();
    return apply({s, recipe.machine, recipe.knobs, split, may_factor, recipe.precision});
  };
  return (!is_plain && attempt(s, rearranged)) || apply(recipe);
}

}  // namespace lanewise::dsl
