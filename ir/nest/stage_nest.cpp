#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/nest/builder.h"
#include "ir/nest/scatter_nest.h"
#include "ir/nest/serial.h"
#include "ir/nest/stage_code.h"
#include "ir/nest/tiles.h"
#include "ir/plan/recurrences.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

class StageNest {
 public:
  StageNest(NestBuilder& builder, const Stage& stage, const Destination& destination)
      : code_{builder, stage, lay_out_loops(builder, stage, destination), destination.buffers},
        destination_(destination) {}

  Stmt build() {
    const size_t reduction = code_.start_of_reduction();
    const size_t step = threads_share_steps(stage_) ? start_of_step() : 0;
    std::vector<Buffer>& targets = code_.targets;
    size_t cached = 0;
    // Threads that cooperate have their results in registers anyway.
    if (stage_.write_cache && !(layout_.is_cooperative() && stage_.write_cache->space == local)) {
      cached = code_.position_of(stage_.write_cache->at) + 1;
      check_write_cache(cached, reduction);
      for (size_t n = 0; n < targets.size(); ++n) {
        if (!scatters(stage_) && has_every_axis(stage_.results[n])) targets[n] = make_buffer(*targets[n]);
      }
    }
    const auto finish = [&](const Substitution& totals) { return store_results(totals); };
    Stmt body = stage_.scan      ? build_scan(code_, finish)
                : stage_.reducer ? build_reductions(code_, finish)
                                 : code_.share_out(finish({}), all_);
    if (step > 0) body = block({code_.wrap(step, reduction, body, all_), make(Barrier{})});
    body = code_.wrap(cached, step > 0 ? step : reduction, body, all_);
    if (stage_.write_cache && scatters(stage_)) body = privatised(code_, body);
    for (size_t n = 0; n < targets.size(); ++n) {
      if (targets[n] != destination_.buffers[n]) body = write_back(n, targets[n], cached, body);
    }
    return code_.wrap(0, cached, body, all_);
  }

 private:
  [[nodiscard]] const std::vector<LoopInstance>& loops() const { return layout_.loops; }

  /// The position after a recurrence's last ordered loop.
  [[nodiscard]] size_t start_of_step() const {
    const auto& planned = stage_.loops;
    return planned.rend() -
           std::ranges::find(planned.rbegin(), planned.rend(), AxisKind::ordered, &PlannedLoop::axis_kind);
  }

  [[nodiscard]] bool has_every_axis(const Result& result) const {
    return std::ranges::is_permutation(result.indices, spatial_variables(stage_));
  }

  /// A result that lacks an axis is stored at the start of it.
  [[nodiscard]] Expr guard_of(const Result& result) const {
    if (has_every_axis(result)) return code_.result_guard();
    Expr guard = layout_.stores;
    for (const Expr& axis : spatial_variables(stage_)) {
      if (std::ranges::count(result.indices, axis) == 0) guard = guard && eq(layout_.axes.at(axis), 0);
    }
    return guard;
  }

  Stmt store_results(const Substitution& totals) {
    Exprs values;
    for (const Result& result : stage_.results) values.push_back(result.value);
    for (const Result& result : stage_.results) {
      if (!result.scatter) continue;
      values.push_back(result.scatter->mask);
      values.insert(values.end(), result.indices.begin(), result.indices.end());
    }
    values = substitute(code_.bind(values), totals);
    Stmts body = {extract_statements(values, layout_.stores)};
    if (stage_.results.size() > 1 && !scatters(stage_) && !layout_.is_cooperative() &&
        std::ranges::any_of(stage_.results, [&](const Result& result) {
          return is_in_place(code_.builder.plan.plan(), result.buffer);
        })) {
      // One result may overwrite what another reads.
      const Exprs held = registers_like(values, "result");
      body.push_back(assign(held, values));
      values = held;
    }
    auto rest = values.begin() + std::ssize(stage_.results);
    for (size_t n = 0; n < stage_.results.size(); ++n) {
      const Result& result = stage_.results[n];
      if (!result.scatter) {
        body.push_back(make(Store{code_.targets[n], code_.place_of(result), values[n], guard_of(result)}));
        continue;
      }
      const auto mask = std::exchange(rest, rest + 1 + std::ssize(result.indices));
      body.push_back(combine_into({code_.targets[n], {mask + 1, rest}, values[n], layout_.stores && *mask},
                                  result.scatter->atomic));
    }
    return block(body);
  }

  void check_write_cache(size_t inside, size_t reduction) const {
    const LoopInstance& at = loops()[inside - 1];
    const auto refuse = [&](std::string_view reason) {
      throw Refusal(
          fmt::format("the results of {} cannot be cached at {}: {}", stage_.name, at.planned.name, reason),
          at.planned.id);
    };
    if (inside > reduction) refuse("they are not finished until the reduction is; choose a loop outside it");
    for (const LoopInstance& loop : std::span(loops()).first(inside)) {
      if (loop.planned.axis_kind == AxisKind::ordered &&
          (loop.var->var->extent != Expr(1) || inside >= start_of_step()))
        refuse("choose a loop outside those of its recurrence");
    }
  }

  /// Registers are told apart by their indices as formulas, so two that may be equal must be known to be.
  void check_earlier_results_have_registers(const Buffer& cached, const Stmt& body) const {
    const auto ordered = ordered_axis(stage_);
    if (!ordered) return;
    const Usage usage = usage_of({cached}, body);
    const auto is_unrolled = [&](const Expr& var) { return usage.inner_loops.contains(var); };
    for (const Exprs& access : usage.accesses) {
      const Expr distance = access[*ordered] - usage.accesses[0][*ordered];
      if (std::ranges::all_of(free_variables(distance), is_unrolled)) continue;
      throw Refusal(
          fmt::format("the results of {} cannot be cached in registers, since how far back it reads "
                      "is not known until it runs; use scope=shared",
                      stage_.name),
          stage_.write_cache->at);
    }
  }

  Stmt write_back(size_t result, const Buffer& cached, size_t inside, const Stmt& body) {
    const Buffer& tensor = destination_.buffers[result];
    const Exprs place = code_.place_of(stage_.results[result]);
    if (stage_.write_cache->space == local) {
      const Stmt stores =
          code_.repeat_spatial(inside, make(Store{tensor, place, load(cached, place), layout_.stores}), all_);
      check_earlier_results_have_registers(cached, body);
      return keep_in_tile(code_.builder, cached, local, block({body, stores})).first;
    }
    const auto ordered = ordered_axis(stage_);  // its reads before the first step must not widen the tile
    const auto [filled, tile] = keep_in_tile(code_.builder, cached, shared, body, ordered);
    Expr points = ordered ? stage_.axes[*ordered].extent : Expr(1);
    for (size_t n = 0; n < loops().size(); ++n) {
      const PlannedLoop& loop = loops()[n].planned;
      const bool spreads = loop.kind == LoopKind::bound ? is_thread_bound(loop) : n >= inside;
      if (spreads && loop.axis_kind == AxisKind::parallel) points = points * loops()[n].var->var->extent;
    }
    const Region& region = tile.region;
    const Expr inside_tensor = in_bounds(tensor, place);
    if (points != product(region.extents()) || (inside_tensor && layout_.is_real) != inside_tensor) {
      throw Refusal(
          fmt::format("the results of {} that a block makes there do not fill a box, so they cannot be "
                      "stored from shared memory; use factors that divide each other, or scope=local",
                      stage_.name),
          stage_.write_cache->at);
    }
    const Store element = {tensor, region.indices, load(tile.buffers[0], region.slots),
                           in_bounds(tensor, region.indices)};
    return block({filled, make(Copy{region.positions, element})});
  }

  StageCode code_;
  const Stage& stage_ = code_.stage;
  const StageLoops& layout_ = code_.layout;
  StageCode::LoopSet all_ = code_.all_loops();
  const Destination& destination_;
};

}  // namespace

Stmt build_stage(NestBuilder& builder, const Stage& stage, const Destination& destination) {
  return StageNest(builder, stage, destination).build();
}

}  // namespace lanewise::ir
