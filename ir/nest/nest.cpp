#include "ir/nest/nest.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/nest/builder.h"
#include "ir/printer.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

/// Lanes, warps and warpgroups are the x, y and z of a block whose first two sizes the machine fixes.
void size_block(Nest& nest, int wave_size) {
  const auto has = [&](ThreadAxis axis) {
    return std::ranges::count(nest.bound, axis, &BoundLoop::axis) > 0;
  };
  const bool counts_waves = has(warp) || has(warpgroup);
  if (counts_waves || has(lane)) nest.block[0] = wave_size;
  if (has(warpgroup)) nest.block[1] = waves_per_warpgroup;
  for (const auto& [var, axis, persistent] : nest.bound) {
    if (is_block_axis(axis)) continue;
    if (axis <= thread_z && (counts_waves || (axis == thread_x && has(lane)))) {
      throw Refusal(
          fmt::format("one launch cannot bind both {} and {}, which count the same threads in different ways",
                      name_of(axis),
                      name_of(has(warp)        ? warp
                              : has(warpgroup) ? warpgroup
                                               : lane)));
    }
    if (axis == warp && has(warpgroup) && var->range.high >= waves_per_warpgroup) {
      throw Refusal(fmt::format("{} has {} iterations, but a warpgroup has {} warps", var->var->name,
                                var->range.high + 1, waves_per_warpgroup));
    }
    int64_t& size = nest.block[dimension_of(axis)];
    size = std::max(size, var->range.high + 1);
  }
}

std::array<Expr, 3> thread_ids(const std::array<int64_t, 3>& block) {
  return {loop_variable("thread_x", block[0]), loop_variable("thread_y", block[1]),
          loop_variable("thread_z", block[2])};
}

void check_all_reads_are_served(const PlanIndex& plan, const Stmt& body) {
  for (const Expr& read : loads_in(body)) {
    const Stage* producer = plan.producer(read->buffer);
    if (producer == nullptr || !producer->attachment) continue;
    const LoopId at = producer->attachment->at;
    throw Refusal(
        fmt::format("{} is computed at {}, but it is also read outside that loop; choose a loop around all "
                    "of its readers, and attach those first",
                    producer->name, std::ranges::find(plan.owner(at)->loops, at, &PlannedLoop::id)->name),
        at);
  }
}

void check_distributed_reads(const Stmt& s) {
  if (as<TileLoop>(s) != nullptr || as<Mma>(s) != nullptr) return;
  for (const Expr& operand : operands_of(s)) {
    for (const Expr& read : loads_in(operand)) {
      if (!is_distributed(read->buffer)) continue;
      throw Refusal(
          fmt::format("{} is spread over the registers of several threads, so it can neither be cached nor "
                      "give a loop its extent; use scope=shared",
                      read->buffer->tensor));
    }
  }
  for (const Stmt& child : children_of(s)) check_distributed_reads(child);
}

/// Unrolling makes a register's index constant only if loops are all that it depends on.
void check_register_indices(const NestBuilder& builder) {
  const auto is_opaque = [&](const Expr& var) {
    return is_size(var) || is_step(var) || !is_index(var) ||
           std::ranges::count(builder.nest.bound, var, &BoundLoop::var) > 0;
  };
  for (const Expr& read : loads_in(builder.nest.body)) {
    if (read->buffer->space != local || is_distributed(read->buffer) ||
        as_integer(read->buffer->layout.size) > limits::register_tile)
      continue;
    if (std::ranges::none_of(read->indices(),
                             [&](const Expr& index) { return depends_on(index, is_opaque); }))
      continue;
    throw Refusal(fmt::format("{} is read at {}, and registers need constant indices; use shared memory",
                              read->buffer->tensor, to_string(read->indices())));
  }
}

}  // namespace

bool NestBuilder::is_thread_variable(const Expr& var) const {
  return std::ranges::any_of(
      nest.bound, [&](const BoundLoop& loop) { return loop.var == var && !is_block_axis(loop.axis); });
}

Scope NestBuilder::scope_of(const Stage& stage) const {
  const auto found = cooperation.find(&stage);
  return found == cooperation.end() ? Scope::thread : found->second;
}

bool NestBuilder::is_read_only(const Buffer& buffer) const {
  const auto is_in_registers = [&](const Cache& cache) {
    const Stage* reader = plan.owner(cache.attachment.at);
    return cache.source == buffer && cache.attachment.space == local && reader != nullptr &&
           &plan.root_of(*reader) == &root;
  };
  if (std::ranges::any_of(plan.plan().caches, is_in_registers)) return false;
  if (const Stage* producer = plan.producer(buffer)) return !producer->attachment && producer != &root;
  const std::vector<Binding>& bindings = plan.plan().bindings;
  const auto input = std::ranges::find(bindings, buffer, &Binding::buffer);
  return input != bindings.end() && std::ranges::count(plan.plan().signature.arguments,
                                                       input - bindings.begin(), &Argument::in_place_of) == 0;
}

Nest build_nest(const PlanIndex& plan, const Stage& root, int wave_size) {
  NestBuilder builder = {plan, root, wave_size, cooperation_in(plan, root)};
  Nest& nest = builder.nest;
  const auto open_ids = nest.thread_ids = thread_ids({limits::extent, limits::extent, limits::extent});

  const Exprs axes = spatial_variables(root);
  Destination whole;
  for (size_t d = 0; d < axes.size(); ++d)
    whole.region.positions.push_back(loop_variable("", root.axes[d].extent));
  whole.region.indices = whole.region.slots = whole.region.positions;
  for (const Result& result : root.results) whole.buffers.push_back(result.buffer);
  nest.body = build_stage(builder, root, whole);

  size_block(nest, wave_size);
  nest.thread_ids = thread_ids(nest.block);
  nest.body = substitute(nest.body, zip(open_ids, nest.thread_ids));
  check_all_reads_are_served(plan, nest.body);
  if (!builder.cooperation.empty()) check_distributed_reads(nest.body);
  check_register_indices(builder);
  return std::move(nest);
}

}  // namespace lanewise::ir
