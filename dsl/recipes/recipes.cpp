// The order in which recipes are tried, and what happens when one fails.
#include "dsl/recipes/recipes.h"

#include <algorithm>

#include "dsl/recipes/fused_product.h"
#include "dsl/recipes/product_axes.h"
#include "dsl/recipes/recipe.h"
#include "ir/bounds.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// Runs `steps`. If they are refused, or fail the check, it undoes them and notes why.
bool try_steps(Schedule& schedule, const std::string& stage, const RecipeOptions& options,
               const std::function<bool()>& steps) {
  const Schedule before = schedule;
  const auto give_up = [&](const Error& error) {
    schedule = before;
    if (options.fallbacks != nullptr) options.fallbacks->push_back(fallback_for(stage, error));
    return false;
  };
  try {
    if (!steps()) return false;
    if (options.check) options.check(schedule);
    return true;
  } catch (const ScheduleError& error) {
    return give_up(error);
  } catch (const BuildError& error) {
    return give_up(error);
  }
}

bool is_evaluated_by_a_cache(const ir::Plan& plan, const ir::Stage& stage) {
  return std::ranges::any_of(plan.caches, [&](const ir::Cache& cache) {
    return ir::produces(stage, cache.source) && ir::PlanIndex(plan).evaluated_by(cache) != nullptr;
  });
}

/// The most specific first.
std::vector<bool (*)(const Recipe&)> recipes_for(const ir::Plan& plan, const ir::Stage& stage) {
  if (std::ranges::count(stage.axes, ir::Expr(0), &ir::Axis::extent) > 0) return {schedule_plainly};
  if (stage.scan) return {schedule_scan, schedule_plainly};
  if (ir::scatters(stage)) return {schedule_scatter, schedule_plainly};
  if (ir::ordered_axis(stage)) return {schedule_recurrence, schedule_plainly};
  // Neither needs a launch, unless one of the others attaches something to it.
  if (is_evaluated_by_a_cache(plan, stage) || is_free_reshape(plan, stage))
    return {schedule_elementwise, schedule_plainly};
  return {[](const Recipe& recipe) { return with_product_axes(recipe, schedule_matrix_product); },
          [](const Recipe& recipe) { return with_product_axes(recipe, schedule_contraction); },
          schedule_segments,
          schedule_large_filter,
          schedule_reduction,
          schedule_transpose,
          schedule_stencil,
          schedule_elementwise,
          schedule_plainly};
}

/// Applies the first recipe that suits the stage's structure, and that works.
void schedule_stage(Schedule& schedule, const Machine& machine, Knobs& knobs, const Tensor& tensor,
                    bool may_factor, const RecipeOptions& options) {
  const ir::Stage* stage = ir::producer_of(schedule.plan(), tensor.buffer());
  if (stage == nullptr || !is_free(*stage)) return;
  // A triangle may be written as rows that start on the diagonal.
  if (stage->reducer && !ir::only_of_sizes(stage->axes.back().extent) &&
      !as_contraction(Structure(schedule, *stage))) {
    attempt(schedule, [&] {
      schedule.rebase(schedule.loops(tensor).back());
      return as_contraction(Structure(schedule, *ir::producer_of(schedule.plan(), tensor.buffer())))
          .has_value();
    });
  }
  const Structure root(schedule, *ir::producer_of(schedule.plan(), tensor.buffer()));
  const Recipe recipe = {schedule, machine, knobs, root, may_factor, options.precision};
  for (const auto apply : recipes_for(schedule.plan(), root.stage)) {
    if (try_steps(schedule, root.stage.name, options, [&] { return apply(recipe); })) return;
  }
}

/// Stored scores may not fit in memory, so slower instructions are tried before that.
void fuse_products_that_fit(Schedule& schedule, Machine machine, Knobs& knobs, const RecipeOptions& options) {
  const std::string name = schedule.plan().signature.name;
  for (const ir::Scope widest : {ir::Scope::warpgroup, ir::Scope::wave, ir::Scope::thread}) {
    const auto is_wider = [&](const auto& instruction) { return instruction.issuer > widest; };
    if (std::erase_if(machine.matrix_instructions, is_wider) == 0 && widest != ir::Scope::warpgroup) continue;
    bool has_fused = false;
    const auto fuse = [&] { return has_fused = fuse_products(schedule, machine, knobs, options.precision); };
    if (try_steps(schedule, name, options, fuse) || !has_fused) return;
  }
}

}  // namespace

void Recipe::factor_reduction(const Loop& loop, int64_t parts, int64_t run) const {
  const Tensor partial = s.rfactor(s.split(loop, {infer, parts, run})[1]);
  schedule_added(partial);
  schedule_stage(s, machine, knobs, root.tensor, false, {});
}

void Recipe::schedule_added(const Tensor& tensor) const {
  schedule_stage(s, machine, knobs, tensor, false, {.precision = precision});
}

Fallback fallback_for(const std::string& stage, const std::exception& error) {
  const std::string message = error.what();
  return {stage, message.substr(0, std::min({message.find("; "), message.find(". "), message.find('\n')}))};
}

Schedule apply_recipes(Schedule schedule, const Machine& machine, Knobs& knobs,
                       const RecipeOptions& options) {
  if (options.check) options.check(schedule);  // what fails with no recipe is not for a recipe to mend
  const std::string name = schedule.plan().signature.name;
  normalise_views(schedule);
  unroll_time_steps(schedule, knobs);
  fuse_products_that_fit(schedule, machine, knobs, options);
  const auto prepare = [&](Schedule& s) { prepare_products(s, machine, options.precision); };
  for (const auto& rearrange :
       std::array<std::function<void(Schedule&)>, 3>{prepare, extract_reductions, fuse_stages}) {
    const auto steps = [&] {
      rearrange(schedule);
      return true;
    };
    try_steps(schedule, name, options, steps);
  }
  const std::vector<Tensor> stages = schedule.stages();
  // Consumers first, since their recipes take producers in.
  for (auto tensor = stages.rbegin(); tensor != stages.rend(); ++tensor)
    schedule_stage(schedule, machine, knobs, *tensor, true, options);
  return schedule;
}

Schedule apply_recipes(Schedule schedule, const Machine& machine, const RecipeOptions& options) {
  Knobs defaults;
  return apply_recipes(std::move(schedule), machine, defaults, options);
}

}  // namespace lanewise::dsl
