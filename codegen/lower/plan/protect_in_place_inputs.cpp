#include <algorithm>
#include <unordered_set>

#include "codegen/lower/passes.h"
#include "ir/plan/cooperation.h"
#include "ir/reducer.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Whether values of `input` choose an address or the length of a loop.
bool is_steered_by(const Stage& stage, const Buffer& input) {
  bool found =
      std::ranges::any_of(stage.axes, [&](const Axis& axis) { return any_reads({&axis.extent, 1}, input); });
  map_expressions(stage, [&](const Expr& root) {
    found = found || has_node(root, [&](const Expr& e) {
              if (e->op == Op::Reduce) return any_reads(reduction_of(e).extents, input);
              return e->op == Op::Load && any_reads(e->indices(), input);
            });
    return root;
  });
  return found;
}

/// Spare threads and trips compute too, and drop the result. False if they all lie past the tensor's end.
bool may_repeat_points(const PlanIndex& index, const Stage& stage) {
  std::unordered_set<LoopId> made_by_splits;
  for (const auto& rewrite : rewrites_of(stage, AxisKind::reduction, false)) {
    if (const auto* fuse = std::get_if<Fuse>(&rewrite)) {
      if (std::ranges::any_of(fuse->parts, [&](LoopId part) { return made_by_splits.contains(part); }))
        return true;
      continue;
    }
    const auto& split = std::get<Split>(rewrite);
    if (made_by_splits.contains(split.whole)) return true;
    made_by_splits.insert(split.parts.begin(), split.parts.end());
  }
  const auto has_spare_threads = [](const PlannedLoop& loop) {
    return is_thread_bound(loop) &&
           (is_reduction(loop) || loop.axis == lane || loop.axis == warp || loop.axis == warpgroup);
  };
  const auto shares_block = [&](const Stage& other) {
    return other.attachment && &index.root_of(other) == &stage;
  };
  return std::ranges::any_of(stage.loops, has_spare_threads) ||
         std::ranges::any_of(index.plan().stages, shares_block);
}

/// Whether what a thread reads of `input` matters even where another thread stores that point.
bool is_needed_by_other_threads(const PlanIndex& index, const Stage& writer, const Buffer& input) {
  const bool reduces_across_threads = std::ranges::any_of(
      writer.loops, [](const PlannedLoop& loop) { return is_reduction(loop) && is_thread_bound(loop); });
  return (reduces_across_threads && any_reads(all_terms(writer), input)) ||
         (is_steered_by(writer, input) && may_repeat_points(index, writer));
}

/// A scatter fills its tensor before it runs. Its points may then read only what they alone overwrite, and
/// only if the fill has left that as it was.
bool is_safe_in_scatter(const Stage& stage, const Result& result, const Expr& read) {
  const Scatter& scatter = *result.scatter;
  if (std::ranges::equal(read->indices(), scatter.positions)) return true;
  return stage.results.size() == 1 && !scatter.atomic &&
         scatter.initial == load(read->buffer, scatter.positions) &&
         std::ranges::equal(read->indices(), result.indices) &&
         !any_reads({&scatter.mask, 1}, read->buffer) && !any_reads(all_terms(stage), read->buffer);
}

/// True if each element of `input` is read only by earlier launches, or by the point that then overwrites it.
bool may_overwrite(const Plan& plan, const Buffer& output, const Buffer& input) {
  const PlanIndex index(plan);
  const Stage& writer = *index.producer(output);
  const auto is_read_by_other_threads = [&](const Cache& cache) {
    return cache.source == input && cache.attachment.space == shared &&
           &index.root_of(*index.owner(cache.attachment.at)) == &writer;
  };
  const bool is_written_by_other_threads =
      writer.write_cache && writer.write_cache->space == shared && !scatters(writer) && reads(writer, input);
  if (is_written_by_other_threads || std::ranges::any_of(plan.caches, is_read_by_other_threads)) return false;
  if (is_needed_by_other_threads(index, writer, input)) return false;
  return std::ranges::all_of(plan.stages, [&](const Stage& stage) {
    const bool may_run_later = std::ranges::any_of(
        plan.caches, [&](const Cache& cache) { return index.evaluated_by(cache) == &stage; });
    if (&index.root_of(stage) < &writer && !may_run_later) return true;
    return std::ranges::all_of(loads_in(stage), [&](const Expr& read) {
      if (read->buffer != input) return true;
      if (&stage != &writer || may_run_later) return false;
      const Result& result = *std::ranges::find(stage.results, output, &Result::buffer);
      if (result.scatter) return is_safe_in_scatter(stage, result, read);
      const bool reads_first = !scatters(stage) && !is_tensorized(stage) && !ordered_axis(stage) &&
                               !stage.attachment && stage.companions.empty() &&
                               result.indices.size() == rank_of(stage);
      return (stage.results.size() == 1 || reads_first) &&
             std::ranges::equal(read->indices(), result.indices);
    });
  });
}

}  // namespace

Plan protect_in_place_inputs(Plan plan) {
  for (size_t n = 0; n < plan.bindings.size(); ++n) {
    const int partner = plan.signature.arguments[n].in_place_of;
    if (partner < 0) continue;
    const Buffer input = plan.bindings[partner].buffer;
    if (may_overwrite(plan, plan.bindings[n].buffer, input)) continue;
    const Buffer saved = make_buffer({.name = input->name + "_saved",
                                      .tensor = input->tensor,
                                      .dtype = input->dtype,
                                      .shape = input->shape});
    Rewriter read_saved([&](const Expr& e) {
      return e->buffer == input ? load(saved, {e->indices().begin(), e->indices().end()}) : e;
    });
    for (Stage& stage : plan.stages)
      stage = map_expressions(std::move(stage), [&](const Expr& e) { return read_saved(e); });
    for (Cache& cache : plan.caches) {
      if (cache.source != input) continue;
      cache.source = saved;
      cache.must_copy = true;
    }
    Exprs positions;
    for (const Expr& extent : input->shape) positions.push_back(loop_variable("i", extent));
    plan.stages.insert(plan.stages.begin(), fill_stage(saved, positions, load(input, positions)));
  }
  return plan;
}

}  // namespace lanewise::codegen
