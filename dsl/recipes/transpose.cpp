#include <algorithm>

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {

bool schedule_transpose(const Recipe& recipe) {
  constexpr int64_t longest_step = 4;
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  if (root.stage.reducer || root.spatial.size() < 2) return false;
  const size_t x = root.spatial.back();
  // The axis that walks a read's rows, if that is not the result's last, and its steps share sectors.
  const auto crossing_axis = [&](const Read& read) -> std::optional<size_t> {
    if (read.is_gather() || !contains(read.axes, x)) return {};
    if (read.contiguous.size() == 1 && read.contiguous[0] != x) return read.contiguous[0];
    Axes walking = read.axes;
    std::erase_if(walking, [&](size_t axis) {
      return root.extent(axis) == 1 || root.stride_of(read, axis) == 0 ||
             std::abs(root.stride_of(read, axis)) > longest_step;
    });
    if (walking.empty() || contains(walking, x)) return {};
    return std::ranges::max(walking, {}, [&](size_t axis) { return root.extent(axis); });
  };
  const auto crossed =
      std::ranges::find_if(root.reads, [&](const Read& read) { return crossing_axis(read).has_value(); });
  if (crossed == root.reads.end() || root.extent(x) < 4) return false;
  const size_t y = *crossing_axis(*crossed);
  // A tensor that is also read another way has no small box around its reads.
  const std::vector<Tensor> staged = recipe.tensors_read([&](const Read& read) {
    return crossing_axis(read) == y && std::ranges::count(root.reads, read.buffer, &Read::buffer) == 1;
  });
  if (staged.empty() || staged.size() > 4) return false;

  const bool is_large = root.points(root.spatial) >= int64_t{64} * 64 * 4 * recipe.machine.processors;
  const int64_t usual = is_large && staged.size() == 1 && root.vector_lanes() >= 4 ? 64 : 32;
  const int64_t side = recipe.choose("side", {usual, 32, 64});
  const int64_t short_y = power_of_two(root.extent(y), 1, side),
                short_x = power_of_two(root.extent(x), 1, side);
  const int64_t rows = power_of_two(root.extent(y), 1, side * side / short_x);
  const int64_t columns = power_of_two(root.extent(x), 1, side * side / short_y);
  const int64_t lanes = std::min(aligned_lanes(root.stage.axes[x].extent, root.vector_lanes()), columns);
  const int64_t threads = std::min(recipe.choose_threads(256), rows * columns / lanes);

  const auto [tile_y, in_y] = s.split(root.loop(y), rows);
  const auto [tile_x, in_x] = s.split(root.loop(x), columns);
  const std::vector<Loop> tiles = root.loops(without(root.spatial, {x, y})) + std::vector{tile_y, tile_x};
  s.reorder(tiles + std::vector{in_y, in_x});
  const Loop block = recipe.join(tiles);
  // A wave writes a few rows of one line each, and so reads neighbouring columns of the tile.
  const auto [line, in_line] = s.split(in_x, std::min(columns, lanes > 1 ? 8 * lanes : 32));
  s.reorder(line, in_y);
  const auto [pass, thread, lane] = s.split(s.fuse(line, in_y, in_line), {infer, threads, lanes});
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  s.unroll(pass);
  s.vectorize(lane);
  for (const Tensor& tensor : staged) s.cache_shared(tensor, block);
  require_room(recipe.tile_bytes(shared) * 5 / 4, recipe.machine.max_shared_bytes);
  return true;
}

}  // namespace lanewise::dsl
