// Windows with too many taps to unroll. A block keeps its part of the image in shared memory, and each thread
// takes a run of one row at a time into registers, for several taps and results.
#include <algorithm>

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {
namespace {

bool is_large_filter(const Recipe& recipe) {
  constexpr int64_t costliest_term = 32, shortest_row = 32, fewest_taps = 3;
  const Structure& root = recipe.root;
  if (root.is_local() || root.spatial.empty() || !root.is_constant(root.reduced) || root.has_long_terms())
    return false;
  const size_t x = root.spatial.back(), tap = root.reduced.back();
  const Read* image = root.dominant_read();
  return image != nullptr && contains(image->contiguous, x) && contains(image->contiguous, tap) &&
         std::ranges::none_of(root.reads, &Read::is_gather) && root.cost() <= costliest_term &&
         root.extent(x) >= shortest_row && root.extent(tap) >= fewest_taps &&
         root.points(root.spatial) >= int64_t{512} * recipe.machine.processors;
}

bool is_clamped(const Read& read) {
  return std::ranges::any_of(read.indices, [](const ir::Expr& index) {
    return index->op == ir::Op::Min || index->op == ir::Op::Max;
  });
}

}  // namespace

bool schedule_large_filter(const Recipe& recipe) {
  constexpr int64_t threads = 128;
  if (!is_large_filter(recipe)) return false;
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const size_t x = root.spatial.back();
  // Clamped neighbours are no vector, and a thread that took several would meet others in the banks.
  const int64_t lanes = is_clamped(*root.dominant_read()) ? 1 : 4;
  const bool has_rows = x > 0 && root.has_window(x - 1);
  const int64_t across = power_of_two(root.extent(x) / lanes, 8, has_rows ? 32 : threads);
  const bool is_large = root.points(root.spatial) >= 16 * threads * lanes * recipe.machine.processors;
  const int64_t rows = has_rows ? recipe.choose("rows", {is_large && root.cost() <= 4 ? 4 : 1, 1, 2, 4}) : 1;

  std::vector<Loop> blocks = root.loops(root.spatial), owners, own_rows;
  if (has_rows) {
    const auto [block, owner, row] = s.split(blocks[x - 1], {infer, threads / across, rows});
    blocks[x - 1] = block;
    owners = {owner};
    own_rows = {row};
  }
  const auto [column_block, column, lane] = s.split(blocks[x], {infer, across, lanes});
  blocks[x] = column_block;
  owners.push_back(column);
  std::vector<Loop> steps = root.loops(root.reduced);
  const int64_t taps = root.extent(root.reduced.back());
  const auto [run, tap] = s.split(steps.back(), taps * root.cost() <= 128 && taps <= 32 ? taps
                                                : root.cost() <= 8                      ? 16
                                                                                        : 4);
  steps.back() = run;
  s.reorder(blocks + owners + steps + own_rows + std::vector{tap, lane});
  Loop tile = recipe.join(blocks);
  s.bind_thread(tile, block_x);
  s.bind_thread(recipe.join(owners), thread_x);
  for (const Loop& loop : own_rows + std::vector{tap}) s.unroll(loop);
  s.vectorize(lane);

  // Each channel has a tile of its own.
  for (size_t n = 0; n + 1 < steps.size() && !root.has_window(root.reduced[n]); ++n) tile = steps[n];
  const auto is_walked = [&](const Read& read) { return contains(read.axes, root.reduced.back()); };
  for (const Tensor& tensor : recipe.tensors_read(is_walked)) {
    const bool slides = has_rows && contains(root.read_of(tensor).axes, x - 1);
    recipe.attempt([&] {
      const Tensor copy = s.cache_shared(tensor, tile);
      require_room(recipe.tile_bytes(shared) * 5 / 4, recipe.machine.max_shared_bytes);
      if (!is_clamped(root.read_of(tensor))) s.cache_local(copy, slides ? own_rows[0] : run);
    });
  }
  return true;
}

}  // namespace lanewise::dsl
