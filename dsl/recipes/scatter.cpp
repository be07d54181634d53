// A thread for each vector of points. Where many points combine into a small tensor, a few long-lived blocks
// each gather theirs in shared memory first.
#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// A wave's writes lie side by side if it takes one point each of an axis that they step through.
int64_t lanes_for(const Structure& root) {
  const ir::Result& result = root.stage.results[0];
  const ir::Axis& last = root.stage.axes.back();
  const bool is_row = !result.indices.empty() && !ir::uses(result.indices.back() - last.var, last.var);
  if (is_row && result.scatter->atomic) return 1;
  int widest = is_row ? size_of(result.buffer->dtype) : 1;
  for (const Read& read : root.reads) {
    if (contains(read.contiguous, root.spatial.back()))
      widest = std::max(widest, size_of(read.buffer->dtype));
  }
  return root.spatial.size() == 1 ? 16 / widest : aligned_lanes(last.extent, 16 / widest);
}

bool schedule_privately(const Recipe& recipe, int64_t lanes) {
  constexpr int64_t budget_bytes = 32 << 10, fewest_points_each = 4, vectors = 2;
  const Structure& root = recipe.root;
  const ir::Buffer& tensor = root.tensor.buffer();
  if (!root.stage.results[0].scatter->atomic || tensor->layout.size->op != ir::Op::Const ||
      ir::bytes_of(tensor) > budget_bytes)
    return false;
  const int64_t threads = recipe.choose_threads(512), resident = recipe.machine.processors * 4;
  const int64_t block_points =
      std::max(typical_elements(recipe.s, tensor) * fewest_points_each, threads * vectors * lanes);
  const int64_t blocks =
      root.is_known(root.spatial) ? std::min(root.points(root.spatial) / block_points, resident) : resident;
  if (blocks < 2 || recipe.choose("privatise", {1, 0}) == 0) return false;
  return recipe.attempt([&] {
    Schedule& s = recipe.s;
    const auto [trip, block, vector, thread, lane] =
        s.split(recipe.join(root.loops(root.spatial)), {infer, blocks, vectors, threads, lanes});
    s.reorder(block, thread, trip, vector, lane);
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
    s.unroll(vector);
    s.vectorize(lane);
    s.cache_write(root.tensor, block, {shared});
  });
}

}  // namespace

bool schedule_scatter(const Recipe& recipe) {
  const Structure& root = recipe.root;
  if (!ir::scatters(root.stage) || root.spatial.empty()) return false;
  const int64_t lanes = lanes_for(root);
  if (schedule_privately(recipe, lanes)) return true;
  Schedule& s = recipe.s;
  const auto [block, thread, lane] =
      s.split(recipe.join(root.loops(root.spatial)), {infer, recipe.choose_threads(256), lanes});
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  s.vectorize(lane);
  return true;
}

}  // namespace lanewise::dsl
