#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/analysis/occupancy.h"
#include "codegen/analysis/shared_tiles.h"
#include "codegen/lower/passes.h"
#include "ir/plan/iteration.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// An estimate: blocks never wait for each other, so a wrong one costs only time.
int64_t resident_blocks(const Nest& nest, const Machine& machine) {
  int64_t registers = 40;  // for addresses and the like
  for (const Buffer& buffer : buffers_in(nest.body)) {
    if (buffer->space == local)
      registers += std::min<int64_t>(buffer->layout.size->range.high, 1024) * size_of(buffer->dtype) / 4;
  }
  const int64_t threads = nest.block[0] * nest.block[1] * nest.block[2];
  const int64_t bytes = shared_tile_bytes(nest.body) + machine.shared_reserved_per_block + 1;
  const int64_t blocks =
      std::min({blocks_by_waves(machine, threads), blocks_by_registers(machine, threads, registers),
                machine.shared_per_processor / bytes});
  return machine.processors * std::clamp<int64_t>(blocks, 1, machine.blocks_per_processor);
}

}  // namespace

void make_persistent(Nest& nest, const Machine& machine, bool launch_per_step) {
  int cluster = 0;
  for (const BoundLoop& loop : nest.bound) cluster = std::max(cluster, loop.persistent);
  const std::array<Expr, 3> extents = block_loop_extents(nest);
  if (cluster == 0 || product(extents) == Expr(0)) return;

  // The blocks of a cluster take neighbouring tiles, on every trip.
  const int64_t unit = product(extents)->congruence.divisor() % cluster == 0 ? cluster : 1;
  const Expr groups = product(extents) / unit;
  const int64_t resident = std::max<int64_t>(resident_blocks(nest, machine) / unit, 1);
  const Expr id = loop_variable("block", minimum(groups, resident) * unit);
  const Expr trip = loop_variable("trip", ceil_div(groups, resident));
  const Expr tile = maximum(minimum(id / unit + trip * resident, groups - 1), 0) * unit + id % unit;

  const Expr plane = extents[0] * extents[1];
  const auto [y, x] = banded_order(extents[2] == Expr(1) ? tile : tile % plane, extents[1], extents[0]);
  const std::array<Expr, 3> positions = {x, y, extents[2] == Expr(1) ? Expr(0) : tile / plane};
  Substitution at;
  for (const BoundLoop& loop : nest.bound) {
    if (is_block_axis(loop.axis)) at[loop.var] = positions[dimension_of(loop.axis)];
  }
  std::erase_if(nest.bound, [](const BoundLoop& loop) { return is_block_axis(loop.axis); });
  nest.bound.push_back({id, block_x, cluster});

  const auto walk = [&](const Stmt& body) {
    return make(For{trip, ceil_div(groups - id / unit, resident), unbind(body, at)});
  };
  nest.body = launch_per_step ? map_children(nest.body, walk) : walk(nest.body);
}

}  // namespace lanewise::codegen
