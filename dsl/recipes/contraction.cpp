// Matrix products, convolutions, distances and their like: tiles of both operands go through a ring in shared
// memory, and each thread keeps a tile of sums in registers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/recipes/recipe.h"
#include "dsl/recipes/tilings.h"
#include "dsl/schedule/staging.h"
#include "ir/plan/queries.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

constexpr int64_t most_unrolled_terms = 2304;

/// The loops that the axes of one side become.
struct SideLoops {
  std::vector<Loop> blocks, waves, lanes, registers;
};

/// A thread's elements are vectors, spaced so that neighbouring lanes read neighbouring vectors. Along a
/// window they lie together instead, and share their reads.
SideLoops split_side(const Recipe& recipe, const Axes& side, const SideTiling& tiling, int64_t wanted_lanes,
                     int64_t wanted_vector = 4) {
  Schedule& s = recipe.s;
  SideLoops loops = {.blocks = recipe.root.loops(side)};
  const int64_t vector = recipe.root.has_window(side.back()) || tiling.registers % wanted_vector != 0
                             ? tiling.registers
                             : wanted_vector;
  const int64_t lanes = tiling.threads % wanted_lanes == 0 ? wanted_lanes : tiling.threads;
  const auto [block, wave, group, lane, element] =
      s.split(loops.blocks.back(), {infer, tiling.threads / lanes, tiling.registers / vector, lanes, vector});
  loops.blocks.back() = block;
  if (tiling.outer_threads > 1) {
    const auto [outer_block, outer_thread] = s.split(loops.blocks[side.size() - 2], tiling.outer_threads);
    loops.blocks[side.size() - 2] = outer_block;
    loops.waves = {outer_thread};
  }
  loops.waves.push_back(wave);
  loops.lanes = {lane};
  loops.registers = {group, element};
  return loops;
}

struct DepthLoops {
  std::vector<Loop> tiles, steps;
  std::vector<int64_t> extents;  // of `steps`
};

/// A tile takes whole inner axes of the reduction, and a part of the next that brings it to about `depth`
/// terms.
DepthLoops split_depth(const Recipe& recipe, int64_t depth) {
  const Structure& root = recipe.root;
  DepthLoops loops = {.tiles = root.loops(root.reduced)};
  int64_t terms = 1;
  for (size_t n = root.reduced.size(); n-- > 0;) {
    const size_t axis = root.reduced[n];
    const int64_t room =
        root.has_window(axis) ? 11 : power_of_two(terms > 1 ? depth * 4 / terms : depth, 1, depth);
    const bool is_whole =
        n > 0 && root.is_constant({axis}) && root.extent(axis) <= room && terms * root.extent(axis) <= 128;
    const int64_t taken =
        is_whole ? root.extent(axis) : std::min(root.has_window(axis) ? 8 : room, root.extent(axis));
    if (is_whole) {
      loops.steps.insert(loops.steps.begin(), loops.tiles[n]);
      loops.tiles.pop_back();
    } else if (terms == 1 || (taken > 1 && terms < 64 && root.has_window(root.reduced[n + 1]))) {
      const auto [tile, step] = recipe.s.split(loops.tiles[n], taken);
      loops.tiles[n] = tile;
      loops.steps.insert(loops.steps.begin(), step);
    } else {
      break;
    }
    loops.extents.insert(loops.extents.begin(), taken);
    terms *= taken;
    if (!is_whole) break;
  }
  return loops;
}

/// The dimension that threads read along goes last.
std::vector<int> tile_order(const Structure& root, const Contraction& contraction, const Tensor& operand) {
  const Read& read = root.read_of(operand);
  std::vector<int> order(read.indices.size());
  std::iota(order.begin(), order.end(), 0);
  const auto along = std::ranges::find_if(order.rbegin(), order.rend(), [&](int d) {
    return ir::uses_any(read.indices[d], ir::Exprs{root.stage.axes[contraction.rows.back()].var,
                                                   root.stage.axes[contraction.columns.back()].var});
  });
  if (along == order.rend() || along == order.rbegin()) return {};
  std::rotate(order.rbegin(), along, along + 1);
  return order;
}

/// Where the terms hold long reductions themselves, as with a scale for each group of a product, those are
/// the contractions that matter. Each fills a second tile of sums, for one term at a time.
void tile_inner_reductions(const Recipe& recipe, const Contraction& contraction, const Loop& term) {
  constexpr int64_t depth = 16;
  Schedule& s = recipe.s;
  const ir::Exprs reductions = serial_reductions(recipe.root.stage);
  for (int number = static_cast<int>(reductions.size()); number-- > 0;) {
    if (!is_long(reductions[number])) continue;
    const Tensor tensor = s.extract_reduction(recipe.root.tensor, number);
    const Structure inner(s, *ir::producer_of(s.plan(), tensor.buffer()));
    s.compute_at(tensor, term, {.scope = local});
    std::vector<Loop> tiles = inner.loops(inner.reduced);
    const auto [tile, step] = s.split(tiles.back(), depth);
    tiles.back() = tile;
    s.reorder(tiles + std::vector{step} + inner.loops(inner.spatial));
    for (const Tensor& operand : recipe.tensors_read([&](const Read& read) {
           return std::ranges::count(inner.reads, read.buffer, &Read::buffer) > 0;
         })) {
      s.cache_local(s.cache_shared(operand, tile, {.order = tile_order(recipe.root, contraction, operand)}),
                    step);
    }
  }
}

void apply(const Recipe& recipe, const Contraction& contraction, const Tiling& tiling, int64_t depth,
           int64_t buffers) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const bool rows_are_fast = root.has_window(contraction.columns.back());
  const Axes tap_axes = taps_of_kept_filter(root, contraction, recipe.machine);
  const bool keeps_filter = !tap_axes.empty() && recipe.choose("keep_filter", {1, 0}) == 1;
  const SideLoops rows =
      split_side(recipe, contraction.rows, tiling.rows, rows_are_fast ? 8 : 4, keeps_filter ? 1 : 4);
  const SideLoops columns = split_side(recipe, contraction.columns, tiling.columns, rows_are_fast ? 4 : 8);
  const DepthLoops k = split_depth(recipe, depth);
  std::vector<Loop> blocks = root.loops(contraction.batch), threads;
  if (tiling.batch_threads > 1) {
    const auto [block, thread] = s.split(blocks.back(), tiling.batch_threads);
    blocks.back() = block;
    threads = {thread};
  }
  const SideLoops &slow = rows_are_fast ? columns : rows, &fast = rows_are_fast ? rows : columns;
  blocks = blocks + slow.blocks + fast.blocks;
  threads =
      threads + (rows_are_fast ? fast.waves + slow.waves : slow.waves + fast.waves) + slow.lanes + fast.lanes;
  // Each row of a kept filter then meets a whole window in turn.
  const auto taps = k.steps.end() - (keeps_filter ? std::ssize(tap_axes) : 0);
  s.reorder(blocks + threads + k.tiles + std::vector(k.steps.begin(), taps) + rows.registers +
            std::vector(taps, k.steps.end()) + columns.registers);
  s.bind_thread(recipe.join(blocks), block_x);
  s.bind_thread(recipe.join(threads), thread_x);
  s.vectorize(columns.registers.back());
  if (root.has_long_terms()) return tile_inner_reductions(recipe, contraction, k.steps.back());

  int64_t unrolled = tiling.sums() * root.cost();
  for (size_t n = k.steps.size(); n-- > 0 && (unrolled *= k.extents[n]) <= most_unrolled_terms;)
    s.unroll(k.steps[n]);
  const Loop tile = recipe.join(k.tiles);
  const auto is_operand = [&](const Read& read) {
    return read.in_terms && !without(read.axes, root.spatial).empty();
  };
  for (const Tensor& operand : recipe.tensors_read(is_operand)) {
    if (keeps_filter) {
      const Loop& around_window = taps == k.steps.begin() ? tile : taps[-1];
      const bool is_filter = contains(root.read_of(operand).axes, contraction.rows.back());
      s.cache_local(s.cache_shared(operand, tile), is_filter ? rows.registers.back() : around_window);
      continue;
    }
    const Tensor copy = s.cache_shared(operand, tile, {.order = tile_order(root, contraction, operand)});
    const bool slides = k.steps.size() > 1 && std::ranges::any_of(root.reads, [&](const Read& read) {
                          return read.buffer == operand.buffer() && read.contiguous.size() > 1;
                        });
    s.cache_local(copy, k.steps[k.steps.size() - (slides ? 2 : 1)]);
  }
  require_room(
      recipe.tile_bytes(shared) * buffers * 9 / 8,
      std::min<int64_t>(recipe.machine.max_shared_bytes, recipe.machine.costs.contraction.most_ring_bytes));
  if (buffers == 1) return;
  s.pipeline(tile, static_cast<int>(buffers));
  // Where the compiler cannot be trusted with them, a second set of fragments costs a wave of occupancy.
  if (k.steps.size() == 1 && !keeps_filter && !recipe.machine.wants_schedule_fences &&
      recipe.choose("fragments", {2, 1}) == 2)
    s.pipeline(k.steps[0], 2);
}

}  // namespace

bool schedule_contraction(const Recipe& recipe) {
  const Structure& root = recipe.root;
  const std::optional<Contraction> contraction = as_contraction(root);
  if (!contraction) return false;
  const bool may_factor = recipe.may_factor && root.spatial.size() < ir::limits::rank;
  const std::vector<Tiling> tilings = best_tilings(root, *contraction, recipe.machine, may_factor);
  if (tilings.empty()) return false;
  const Tiling tiling = recipe.choose_by_code("tiling", tilings);
  if (tiling.split_k > 1) {
    recipe.factor_reduction(root.loop(root.reduced[0]), tiling.split_k, root.reduced.size() > 1 ? 4 : 16);
    return true;
  }

  if (root.has_long_terms()) {
    apply(recipe, *contraction, tiling, 1, 1);
    return true;
  }

  // A tile must take long enough to hide the loading of the next.
  const double memory_latency = recipe.machine.costs.memory_latency;
  // Its terms must also fit the instruction cache, and its elements the registers that carry them.
  const bool has_windows = root.has_window(root.reduced.back());
  const double terms = std::min({memory_latency / tiling.cycles_per_term, 24 / tiling.staged_per_term});
  const int64_t longest = std::clamp<int64_t>(1024 / (tiling.sums() * root.cost()), 8, 32);
  const int64_t usual_depth =
      has_windows ? 8
                  : power_of_two(std::lround(tiling.sums() <= 8 ? std::max(terms, 32.0) : terms), 8, longest);
  const bool is_short = root.points(root.reduced) <= (tiling.sums() <= 16 ? 32 : 8);
  const int64_t depth = recipe.choose(
      "depth", {is_short ? power_of_two(root.points(root.reduced), 8, 32) : usual_depth, 8, 16, 32});
  const bool is_one_tile = root.is_known(root.reduced) && root.points(root.reduced) <= depth;
  const int64_t usual_buffers =
      real(depth) * tiling.cycles_per_term * 2 < memory_latency && !has_windows ? 4 : 2;
  const int64_t buffers = is_one_tile                     ? 1
                          : recipe.machine.has_async_copy ? recipe.choose("buffers", {usual_buffers, 2, 3, 4})
                                                          : 2;
  // Shallower tiles, until they fit.
  for (int64_t tried = depth; tried >= 4; tried /= 2) {
    if (recipe.attempt([&] {
          apply(recipe, *contraction, tiling, tried, std::max<int64_t>(buffers, tried < depth ? 2 : 1));
        }))
      return true;
  }
  return recipe.attempt([&] { apply(recipe, *contraction, tiling, 4, 1); });
}

}  // namespace lanewise::dsl
