#include "dsl/recipes/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"
#include "ir/resources.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {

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

}  // namespace lanewise::dsl
