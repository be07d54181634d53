#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// The threads that fill different copies of a register tile.
Expr distinct_threads(const Nest& nest, const Stmt& fill) {
  ExprSet used;
  for_each_node(fill, [&](const Expr& e) { used.insert(e); });
  for_each_stmt(fill, [&](const Stmt& s) {
    if (const auto* loop = as<For>(s)) used.erase(loop->var);
  });
  std::array<Expr, 3> counts = {1, 1, 1};
  for (const auto& [var, axis, persistent] : nest.bound) {
    if (!is_block_axis(axis) && used.contains(var)) counts[dimension_of(axis)] = var->var->extent;
  }
  return product(counts);
}

void count(const Nest& nest, const Stmt& s, Expr trips, std::vector<Recomputation>& found) {
  if (!contains<Produce>(s)) return;  // the trips of loops whose extents come from data could overflow
  if (const auto* loop = as<For>(s); loop != nullptr && loop->kind != LoopKind::bound)
    trips = trips * loop->var->var->extent;
  if (const auto* produce = as<Produce>(s)) {
    const auto tile = std::ranges::find(nest.tiles, produce->buffers[0], &Tile::buffer);
    if (tile != nest.tiles.end() && tile->is_computed) {
      const Expr copies = tile->buffer->space == local ? distinct_threads(nest, s) : Expr(1);
      const Recomputation work = {tile->origin->name, trips * copies * tile->fresh,
                                  product(tile->origin->shape)};
      if (!is_true(le(work.evaluated, work.needed))) found.push_back(work);
    }
  }
  for (const Stmt& child : children_of(s)) count(nest, child, trips, found);
}

}  // namespace

std::vector<Recomputation> count_recomputation(const Nest& nest) {
  std::vector<Recomputation> found;
  count(nest, nest.body, product(block_loop_extents(nest)), found);
  return found;
}

}  // namespace lanewise::codegen
