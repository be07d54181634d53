#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/lower/passes.h"
#include "ir/support/wide_block.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Where each of the schedule's three block axes stands, given the grid that the machine can launch.
struct Grid {
  std::array<Expr, 3> extents, ids, positions;
  Expr is_real = boolean(true);
  Expr condition = boolean(true);
};

Grid fit_grid(const std::array<Expr, 3>& wanted, const std::array<int64_t, 3>& largest, bool narrow_index) {
  const auto fits = [&](const Expr& extent, size_t d) { return le(extent, largest[d]); };
  // A narrow variant may leave the rare grid that is too long to the next variant.
  const auto may_be_x = [&](const Expr& extent) {
    return is_true(fits(extent, 0)) || (narrow_index && extent->op != Op::Const);
  };
  const Expr total = product(wanted);
  const bool as_written = may_be_x(wanted[0]) && is_true(fits(wanted[1], 1) && fits(wanted[2], 2));
  const int64_t row = largest[0];
  Grid grid = {as_written        ? wanted
               : may_be_x(total) ? std::array<Expr, 3>{total, 1, 1}
                                 : std::array<Expr, 3>{minimum(total, row), ceil_div(total, row), 1}};
  grid.condition = fits(grid.extents[0], 0);
  for (size_t d = 0; d < 3; ++d) {
    grid.ids[d] = loop_variable(std::string(name_of(static_cast<ThreadAxis>(d))), grid.extents[d]);
    grid.positions[d] = grid.extents[d] == Expr(1) ? Expr(0) : grid.ids[d];
  }
  if (as_written) return grid;
  const Expr linear = grid.positions[0] + grid.positions[1] * row;
  grid.is_real = lt(linear, total);
  const Expr rows = linear / wanted[0];
  const bool is_flat = wanted[2] == Expr(1);
  grid.positions = {linear % wanted[0], is_flat ? rows : rows % wanted[1],
                    is_flat ? Expr(0) : rows / wanted[1]};
  if (is_flat && wanted[1] == Expr(1)) grid.positions[0] = linear;
  return grid;
}

}  // namespace

Expr map_to_grid(Launch& launch, const Nest& nest, const Machine& machine, bool narrow_index) {
  std::array<int64_t, 3> largest = machine.max_grid;
  largest[0] /= wide_block::blocks_for(nest.block[0]);
  const Grid grid = fit_grid(block_loop_extents(nest), largest, narrow_index);
  launch.grid = grid.extents;
  launch.block_ids = grid.ids;
  launch.thread_ids = nest.thread_ids;
  std::ranges::copy(nest.block, launch.block.begin());

  Substitution ids;
  for (const auto& [var, axis, persistent] : nest.bound) {
    const size_t d = dimension_of(axis);
    // Spare threads repeat the last one's reads, which keeps them inside every tile.
    ids[var] = is_block_axis(axis) ? grid.positions[d] : minimum(nest.thread_ids[d], var->range.high);
  }
  launch.body = branch(grid.is_real, unbind(launch.body, ids));
  return grid.condition;
}

}  // namespace lanewise::codegen
