#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/lower/passes.h"
#include "ir/plan/iteration.h"
#include "ir/resources.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// An estimate: blocks never wait for each other, so a wrong one costs only time.
int64_t resident_blocks(const Stmt& body, const Nest& nest, const Machine& machine) {
  constexpr int64_t for_addresses = 40;
  const BlockResources block = {nest.block[0] * nest.block[1] * nest.block[2],
                                for_addresses + registers_of(buffers_in(body)), shared_tile_bytes(body)};
  return machine.processors * std::max<int64_t>(occupancy_of(block, machine).blocks, 1);
}

bool has_uneven_tiles(const Stmt& body, const Nest& nest) {
  bool found = false;
  for_each_stmt(body, [&](const Stmt& s) {
    for (const BoundLoop& blocks : as<For>(s) != nullptr ? nest.bound : std::vector<BoundLoop>{})
      found |= is_block_axis(blocks.axis) && uses(as<For>(s)->extent, blocks.var);
  });
  return found;
}

}  // namespace

Stmt make_persistent(const Stmt& body, Nest& nest, const Machine& machine, bool launch_per_step) {
  int cluster = 0;
  for (const BoundLoop& loop : nest.bound) cluster = std::max(cluster, loop.persistent);
  const std::array<Expr, 3> extents = block_loop_extents(nest);
  if (cluster == 0 || product(extents) == Expr(0)) return body;

  // The blocks of a cluster take neighbouring tiles, on every trip.
  const int64_t unit = product(extents)->congruence.divisor() % cluster == 0 ? cluster : 1;
  const Expr groups = product(extents) / unit;
  const int64_t resident = std::max<int64_t>(resident_blocks(body, nest, machine) / unit, 1);
  const Expr id = loop_variable("block", minimum(groups, resident) * unit);
  const Expr trip = loop_variable("trip", ceil_div(groups, resident));
  // Where tiles differ in length, a block takes them from the two ends in turn. Under a triangular mask, each
  // such pair is as long as any other.
  const Expr from_end = id / unit + trip / 2 * resident;
  const Expr number = has_uneven_tiles(body, nest) ? select(eq(trip % 2, 0), groups - 1 - from_end, from_end)
                                                   : id / unit + trip * resident;
  const Expr tile = maximum(minimum(number, groups - 1), 0) * unit + id % unit;

  const Expr plane = extents[0] * extents[1];
  const auto [y, x] = banded_order(extents[2] == Expr(1) ? tile : tile % plane, extents[1], extents[0]);
  const std::array<Expr, 3> positions = {x, y, extents[2] == Expr(1) ? Expr(0) : tile / plane};
  Substitution at;
  for (const BoundLoop& loop : nest.bound) {
    if (is_block_axis(loop.axis)) at[loop.var] = positions[dimension_of(loop.axis)];
  }
  std::erase_if(nest.bound, [](const BoundLoop& loop) { return is_block_axis(loop.axis); });
  nest.bound.push_back({id, block_x, cluster});

  const auto walk = [&](const Stmt& inner) {
    return make(For{trip, ceil_div(groups - id / unit, resident), unbind(inner, at)});
  };
  return launch_per_step ? map_children(body, walk) : walk(body);
}

}  // namespace lanewise::codegen
