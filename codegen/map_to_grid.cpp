#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/passes.h"
#include "ir/error.h"
#include "ir/visit.h"
#include "ir/wide_block.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

bool can_run_wide(const Nest& nest, const Machine& machine) {
  const auto [x, y, z] = nest.block;
  const auto is_shared = [](const Buffer& buffer) { return buffer->space == shared; };
  return machine.has_tensor_copy && y == 1 && z == 1 && x > wide_block::longest_part &&
         x <= wide_block::parts * wide_block::longest_part && x % wide_block::granule == 0 &&
         std::ranges::all_of(nest.bound, [](const BoundLoop& loop) { return loop.persistent == 0; }) &&
         std::ranges::none_of(buffers_in(nest.body), is_shared);
}

void check_block(const Nest& nest, const Machine& machine) {
  std::vector<std::string> steps;
  for (const auto& [var, axis, persistent] : nest.bound) {
    std::string step = fmt::format("bind_thread({}, {})", var->var->name, name_of(axis));
    if (!is_block_axis(axis) && std::ranges::count(steps, step) == 0) steps.push_back(std::move(step));
  }
  const auto [x, y, z] = nest.block;
  const auto [most_x, most_y, most_z] = machine.max_block;
  if (x <= most_x && y <= most_y && z <= most_z && x * y * z <= machine.max_threads) return;
  if (can_run_wide(nest, machine)) return;
  throw BuildError(fmt::format(
      "{} would make a block of {} x {} x {} threads, but {} allows {} in all, and {} x {} x {}; "
      "split those loops",
      fmt::join(steps, " and "), x, y, z, machine.name, machine.max_threads, most_x, most_y, most_z));
}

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
  check_block(nest, machine);
  std::array<Expr, 3> wanted = {1, 1, 1};
  for (const auto& [var, axis, persistent] : nest.bound) {
    if (is_block_axis(axis)) wanted[dimension_of(axis)] = var->var->extent;
  }
  std::array<int64_t, 3> largest = machine.max_grid;
  largest[0] /= wide_block::parts_of(nest.block[0]);
  const Grid grid = fit_grid(wanted, largest, narrow_index);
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
  const Stmt unbound = rewrite_stmts(launch.body, [](const Stmt& s) {
    const auto* loop = as<For>(s);
    return loop != nullptr && loop->kind == LoopKind::bound ? loop->body : s;
  });
  launch.body = branch(grid.is_real, substitute(unbound, ids));
  return grid.condition;
}

}  // namespace lanewise::codegen
