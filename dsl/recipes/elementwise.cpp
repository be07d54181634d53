#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/plan/queries.h"

namespace lanewise::dsl {
namespace {

/// Whether every tensor is walked in the output's own row-major order, so that vectors may cross rows.
bool is_flat(const Structure& root) {
  const ir::Exprs axes = ir::spatial_variables(root.stage);
  const auto matches = [&](const ir::Buffer& buffer, const ir::Exprs& indices) {
    return indices == axes && buffer->shape == root.tensor.buffer()->shape;
  };
  return std::ranges::all_of(
             root.reads,
             [&](const Read& read) { return read.axes.empty() || matches(read.buffer, read.indices); }) &&
         std::ranges::all_of(root.stage.results, [&](const ir::Result& result) {
           return matches(result.buffer, result.indices);
         });
}

}  // namespace

bool schedule_elementwise(const Recipe& recipe) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  if (root.spatial.empty() || !root.is_local()) return false;
  const int64_t widest = root.vector_lanes();
  const int64_t lanes =
      is_flat(root) ? widest : aligned_lanes(root.stage.axes[root.spatial.back()].extent, widest);
  const int64_t threads = recipe.choose_threads(256);
  // Enough bytes in flight to cover the memory's latency, unless that leaves processors idle.
  const int64_t spare = root.points(root.spatial) / (lanes * threads * recipe.machine.processors * 8);
  const bool is_light = root.cost() * root.points(root.reduced) <= 64;
  const int64_t usual = is_light ? power_of_two(widest / lanes, 1, std::min<int64_t>(spare, 8)) : 1;
  const int64_t vectors = recipe.choose("vectors", {usual, 1, 2, 4});

  const auto [block, vector, thread, lane] =
      s.split(recipe.join(root.loops(root.spatial)), {infer, vectors, threads, lanes});
  s.reorder(std::vector{block, thread, vector} + root.loops(root.reduced) + std::vector{lane});
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  for (const Loop& loop : std::vector{vector} + root.loops(root.reduced)) s.unroll(loop);
  s.vectorize(lane);
  return true;
}

}  // namespace lanewise::dsl
