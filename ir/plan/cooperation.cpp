#include "ir/plan/cooperation.h"

#include <algorithm>

namespace lanewise::ir {
namespace {

using Stages = std::vector<const Stage*>;

/// What only gives a loop its extent does not count, since every thread needs all of that.
bool feeds_through_registers(const Stage& producer, const Stage& reader) {
  if (&producer == &reader || !producer.attachment || producer.attachment->space != local) return false;
  Exprs values = all_terms(reader);
  for (const Result& result : reader.results) values.push_back(result.value);
  return std::ranges::any_of(producer.results,
                             [&](const Result& result) { return any_reads(values, result.buffer); });
}

Stages linked_to(const Stage& first, const Stages& launch) {
  Stages linked = {&first};
  for (size_t n = 0; n < linked.size(); ++n) {
    for (const Stage* other : launch) {
      if (std::ranges::count(linked, other) == 0 &&
          (feeds_through_registers(*other, *linked[n]) || feeds_through_registers(*linked[n], *other)))
        linked.push_back(other);
    }
  }
  return linked;
}

}  // namespace

Stages stages_in_launch(const PlanIndex& plan, const Stage& root) {
  Stages stages = {&root};
  for (size_t n = 0; n < stages.size(); ++n) {
    for (const PlannedLoop& loop : stages[n]->loops) {
      for (const PlanIndex::Attached& attached : plan.attached_at(loop.id)) {
        if (const auto* stage = std::get_if<const Stage*>(&attached)) stages.push_back(*stage);
      }
    }
  }
  return stages;
}

bool is_tensorized(const Stage& stage) {
  return std::ranges::count(stage.loops, LoopKind::tensorized, &PlannedLoop::kind) > 0;
}

Cooperation cooperation_in(const PlanIndex& plan, const Stage& root) {
  const Stages launch = stages_in_launch(plan, root);
  Cooperation cooperation;
  for (const Stage* stage : launch) {
    if (!is_tensorized(*stage) || cooperation.contains(stage)) continue;
    const Stages linked = linked_to(*stage, launch);
    const auto binds = [&](ThreadAxis axis) {
      return std::ranges::any_of(
          linked, [&](const Stage* member) { return loop_bound_to(*member, axis) != nullptr; });
    };
    for (const Stage* member : linked)
      cooperation[member] = binds(warpgroup) && !binds(warp) ? Scope::warpgroup : Scope::wave;
  }
  return cooperation;
}

}  // namespace lanewise::ir
