#include "dsl/recipes/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "dsl/recipes/fused_product.h"
#include "dsl/recipes/product_axes.h"
#include "dsl/recipes/recipes.h"
#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"
#include "ir/resources.h"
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

bool schedule_plainly(const Recipe& recipe) {
  const Structure& root = recipe.root;
  Axes parallel, serial;
  for (size_t axis = 0; axis < root.stage.axes.size(); ++axis) {
    const ir::AxisKind kind = root.stage.axes[axis].kind;
    if (kind == ir::AxisKind::ordered && root.stage.launch_per_step) continue;
    (kind == ir::AxisKind::parallel ? parallel : serial).push_back(axis);
  }
  if (!parallel.empty()) recipe.spread(root.loops(parallel), root.loops(serial), recipe.choose_threads(256));
  return true;
}

int64_t Recipe::choose(const std::string& knob, const std::vector<int64_t>& options) const {
  return knobs.choose(root.stage.name + "." + knob, options);
}

int64_t Recipe::choose_threads(int64_t usual) const {
  std::vector<int64_t> options = {usual, 64, 128, 256, 512};
  for (int64_t& option : options) option = std::min<int64_t>(option, machine.max_threads);
  return choose("threads", options);
}

bool attempt(Schedule& schedule, const std::function<bool()>& steps) {
  const Schedule before = schedule;
  try {
    if (steps()) return true;
  } catch (const ScheduleError&) {  // NOLINT(bugprone-empty-catch): the same as false
  }
  schedule = before;
  return false;
}

void try_step(Schedule& schedule, const Tensor& tensor, void (Schedule::*step)(const Tensor&)) {
  try {
    (schedule.*step)(tensor);
  } catch (const ScheduleError&) {  // NOLINT(bugprone-empty-catch)
  }
}

bool Recipe::attempt(const std::function<void()>& steps) const {
  return dsl::attempt(s, [&] {
    steps();
    return true;
  });
}

std::vector<int> order_with_last(const Tensor& tensor, const std::function<bool(size_t)>& is_chosen) {
  std::vector<int> order(tensor.buffer()->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, std::not_fn(is_chosen));
  return std::ranges::is_sorted(order) ? std::vector<int>{} : order;
}

Loop Recipe::join(const std::vector<Loop>& loops) const {
  return loops.size() == 1 ? loops[0] : s.fuse(loops);
}

std::array<Loop, 2> Recipe::spread(const std::vector<Loop>& points, const std::vector<Loop>& inner,
                                   int64_t threads) const {
  const std::vector<Loop> order = points + inner;
  if (order != s.loops(root.tensor)) s.reorder(order);
  const auto loops = s.split(join(points), threads);
  s.bind_thread(loops[0], block_x);
  s.bind_thread(loops[1], thread_x);
  return loops;
}

void Recipe::factor_reduction(const Loop& loop, int64_t parts, int64_t run) const {
  const Tensor partial = s.rfactor(s.split(loop, {infer, parts, run})[1]);
  schedule_added(partial);
  schedule_stage(s, machine, knobs, root.tensor, false, {});
}

void Recipe::schedule_added(const Tensor& tensor) const {
  schedule_stage(s, machine, knobs, tensor, false, {.precision = precision});
}

ir::Nest Recipe::nest() const {
  const ir::PlanIndex index(s.plan());
  return ir::build_nest(index, *index.producer(root.tensor.buffer()), machine.wave_size);
}

void Recipe::require_windows(DType type, const Tensor& tensor) const {
  const ir::PlanIndex index(s.plan());
  ir::for_each_stmt(ir::build_nest(index, *index.producer(tensor.buffer()), machine.wave_size).body,
                    [&](const ir::Stmt& inner) {
                      const auto* mma = ir::as<ir::Mma>(inner);
                      if (mma != nullptr && !ir::fits_warpgroups(*mma, machine, type))
                        throw ScheduleError("the operands are not plain windows");
                    });
}

int64_t Recipe::tile_bytes(Space space) const {
  const ir::Nest launch = nest();
  if (space == shared) return ir::shared_tile_bytes(launch.body);
  std::vector<ir::Buffer> tiles;
  for (const ir::Tile& tile : launch.tiles) tiles.push_back(tile.buffer);
  return ir::registers_of(tiles, ir::Packing::one_to_a_register) * 4;
}

std::vector<Tensor> Recipe::tensors_read(const std::function<bool(const Read&)>& wanted) const {
  std::vector<Tensor> tensors;
  for (const Read& read : root.reads) {
    const Tensor tensor(read.buffer);
    if (!ir::produces(root.stage, read.buffer) && std::ranges::count(tensors, tensor) == 0 && wanted(read))
      tensors.push_back(tensor);
  }
  return tensors;
}

void require_room(int64_t bytes, int64_t room) {
  if (bytes > room)
    throw ScheduleError(fmt::format("its tiles would take {} bytes, and there is room for {}", bytes, room));
}

std::vector<Loop> operator+(std::vector<Loop> a, const std::vector<Loop>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int64_t power_of_two(int64_t value, int64_t low, int64_t high) {
  const auto most = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(high, 1)));
  return std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max({value, low, int64_t{1}}))), most);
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
