#include "ir/plan/recurrences.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/plan/queries.h"

namespace lanewise::ir {
namespace {

/// How many steps before the latest one a read of `tensor` may reach.
int64_t farthest_look_back(const Plan& plan, const Stage& recurrence, size_t ordered, const Buffer& tensor) {
  const Axis& axis = recurrence.axes[ordered];
  const Expr last = recurrence.reversed ? Expr(0) : axis.extent - 1;
  int64_t farthest = 0;
  for (const Stage& reader : plan.stages) {
    for (const Expr& read : loads_in(reader)) {
      if (read->buffer != tensor) continue;
      const Expr &latest = &reader == &recurrence ? axis.var : last, &index = read->indices()[ordered];
      farthest = std::max(farthest, (recurrence.reversed ? index - latest : latest - index)->range.high);
    }
  }
  return farthest;
}

}  // namespace

std::vector<size_t> coupled_axes(const Stage& stage) {
  std::vector<size_t> coupled;
  const Exprs reads = stage.launch_per_step ? loads_in(stage) : Exprs{};
  for (size_t d = 0; d < rank_of(stage); ++d) {
    const auto reads_a_neighbour = [&](const Expr& read) {
      return produces(stage, read->buffer) && read->indices()[d] != stage.axes[d].var;
    };
    if (stage.axes[d].kind == AxisKind::parallel && std::ranges::any_of(reads, reads_a_neighbour))
      coupled.push_back(d);
  }
  return coupled;
}

bool threads_share_steps(const Stage& stage) {
  if (!ordered_axis(stage) || stage.scan) return false;
  const bool is_launched = runs_on_host(stage, stage.loops[0].id);
  const std::vector<size_t> coupled = is_launched ? std::vector<size_t>{} : coupled_axes(stage);
  const PlannedLoop* neighbours = nullptr;
  bool shares = false;
  for (const PlannedLoop& loop : stage.loops) {
    const auto refuse = [&](const std::string& reason) { throw Refusal(reason, loop.id); };
    const std::vector<size_t> axes = axes_of(stage, loop.id);
    const bool is_coupled = std::ranges::find_first_of(axes, coupled) != axes.end(),
               is_bound = loop.kind == LoopKind::bound;
    if (is_coupled) neighbours = &loop;
    if (loop.axis_kind == AxisKind::ordered && neighbours != nullptr) {
      refuse(fmt::format(
          "each step of {0} reads its neighbours along {1}, so {2} must stay outside that; if {2} stays "
          "outermost, it runs as one launch a step",
          stage.name, neighbours->name, loop.name));
    }
    const bool needs_tile = is_bound ? is_coupled || is_reduction(loop) : is_coupled && stage.write_cache;
    if (!needs_tile) continue;
    if (is_bound && is_block_axis(loop.axis))
      refuse(
          fmt::format("each step of {} reads its neighbours along {}, and blocks cannot meet between steps",
                      stage.name, loop.name));
    if (!stage.write_cache || stage.write_cache->space != shared || is_launched) {
      refuse(
          fmt::format("{} is {} the recurrence {}, so its results must pass through shared memory; first use "
                      "cache_write with scope=shared, at a loop outside its steps",
                      loop.name, is_coupled ? "read across by" : "a reduction inside", stage.name));
    }
    shares |= is_bound;
  }
  return shares;
}

Layout workspace_layout(const Plan& plan, const Buffer& tensor) {
  constexpr int64_t longest_ring_of_unknown_steps = 1024;
  const Stage* stage = producer_of(plan, tensor);
  const std::optional<size_t> ordered = stage != nullptr ? ordered_axis(*stage) : std::nullopt;
  if (!ordered || stage->scan || stage->write_cache || must_be_stored(plan, tensor)) return tensor->layout;
  const int64_t farthest = farthest_look_back(plan, *stage, *ordered, tensor);
  if (farthest >= as_integer(tensor->shape[*ordered]).value_or(longest_ring_of_unknown_steps) - 1)
    return tensor->layout;

  // The ring's slots lie outermost, so neighbouring sequences are side by side.
  Exprs shape = tensor->shape;
  shape[*ordered] = 1;
  const Layout slot = Layout::dense(shape);
  const Exprs& coordinates = tensor->layout.coordinates;
  Exprs within = coordinates;
  within[*ordered] = 0;
  return {coordinates, coordinates[*ordered] % (farthest + 1) * slot.size + slot.offset_of(within),
          slot.size * (farthest + 1)};
}

}  // namespace lanewise::ir
