// Views say nothing about the work, so a program should get the same kernels however many of them it has.
#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

bool only_moves_data(const ir::Stage& stage) {
  return is_free(stage) && ir::is_elementwise(stage) && stage.results[0].value->op == ir::Op::Load &&
         ir::loads_in(stage).size() == 1;
}

int64_t long_dimensions(const ir::Buffer& tensor) {
  return std::ssize(tensor->shape) - std::ranges::count(tensor->shape, ir::Expr(1));
}

/// Whether a formula reads a reduction in that one's own order, with some dimension in parts.
bool splits_dimensions(const ir::Stage& formula, const ir::Stage& reduction) {
  const ir::Buffer& source = reduction.results[0].buffer;
  const ir::Result& result = formula.results[0];
  if (!is_free(formula) || !ir::is_elementwise(formula) ||
      long_dimensions(result.buffer) <= long_dimensions(source))
    return false;
  ir::Substitution only_points;
  for (const ir::Axis& axis : formula.axes) {
    if (axis.extent == ir::Expr(1)) only_points[axis.var] = 0;
  }
  const auto divides = [](const ir::Expr& e) { return e->op == ir::Op::Div || e->op == ir::Op::Mod; };
  return std::ranges::any_of(ir::loads_in(formula), [&](const ir::Expr& read) {
    return read->buffer == source && !ir::has_node(read, divides) &&
           ir::substitute(
               source->layout.offset_of(read->indices()) - result.buffer->layout.offset_of(result.indices),
               only_points) == ir::Expr(0);
  });
}

/// Takes a step on each stage that is `wanted`, given its readers.
template <class Wanted>
void step_on_each(Schedule& schedule, void (Schedule::*step)(const Tensor&), const Wanted& wanted) {
  for (const Tensor& tensor : schedule.stages()) {
    const ir::Stage& stage = *ir::producer_of(schedule.plan(), tensor.buffer());
    if (!is_movable(schedule, stage) || !(stage.reducer || only_moves_data(stage))) continue;
    const std::vector<const ir::Stage*> readers = readers_of(schedule, stage);
    if (readers.empty() || !wanted(stage, readers)) continue;
    try_step(schedule, tensor, step);
  }
}

}  // namespace

void normalise_views(Schedule& schedule) {
  // A product of merged rows or batches takes the shape that its reader gives it. Only once: a further
  // reshape parts its columns, as into heads, which nothing gains by.
  std::unordered_set<ir::Buffer> reductions;
  for (const ir::Stage& stage : schedule.plan().stages) {
    if (stage.reducer) reductions.insert(stage.results[0].buffer);
  }
  step_on_each(schedule, &Schedule::inline_reduction, [&](const ir::Stage& stage, const auto& readers) {
    return reductions.contains(stage.results[0].buffer) && readers.size() == 1 &&
           splits_dimensions(*readers[0], stage);
  });
  step_on_each(schedule, &Schedule::compute_inline, [&](const ir::Stage& stage, const auto& readers) {
    return !stage.reducer && std::ranges::all_of(readers, [&](const ir::Stage* own) {
      return only_moves_data(*own) && !would_hide_a_transpose(schedule, stage, *own);
    });
  });
}

}  // namespace lanewise::dsl
