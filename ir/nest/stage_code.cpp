#include "ir/nest/stage_code.h"

#include <algorithm>

#include "ir/masks.h"
#include "ir/plan/recurrences.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

/// The same for every thread, so that they keep in step and their reads stay side by side.
Trips unmasked_trips(const StageCode& code, size_t position, const Expr& mask) {
  constexpr int64_t longest_unrolled = 32;
  const LoopInstance& loop = code.loops()[position];
  const auto inside = std::span(code.loops()).subspan(position);
  const bool has_tiles =
      code.layout.is_cooperative() || !code.builder.plan.attached_at(loop.planned.id).empty();
  const bool slides = loop.var->range.low < 0;
  if (is_true(mask) || !is_reduction(loop.planned) || loop.planned.kind != LoopKind::serial || slides ||
      loop.var->range.high < (has_tiles ? 1 : longest_unrolled))
    return {};
  return where_may_hold(mask, loop.var, [&](const Expr& e) {
    if (e->op == Op::Load) return !code.builder.is_read_only(e->buffer);
    return code.builder.is_thread_variable(e) || std::ranges::count(inside, e, &LoopInstance::var) > 0 ||
           std::ranges::count(code.builder.nest.thread_ids, e) > 0;
  });
}

}  // namespace

size_t StageCode::position_of(LoopId id) const {
  return std::ranges::find(loops(), id, [](const LoopInstance& loop) { return loop.planned.id; }) -
         loops().begin();
}

size_t StageCode::start_of_reduction() const {
  const auto combines = [&](const PlannedLoop& loop) {
    return loop.axis_kind == (stage.scan ? AxisKind::ordered : AxisKind::reduction);
  };
  return std::min<size_t>(std::ranges::find_if(loops(), combines, &LoopInstance::planned) - loops().begin(),
                          layout.first_shared);
}

StageCode::LoopSet StageCode::all_loops() const {
  LoopSet all(loops().size(), true);
  return all;
}

Exprs StageCode::bind(Exprs values) const {
  Rewriter unmask([&](const Expr& e) { return builder.plan.only_pads_with_zeros(e) ? e->args[1] : e; });
  for (Expr& value : values) value = unmask(value);
  if (!layout.digits.empty()) values = substitute(substitute(values, layout.in_digits), layout.digits);
  values = substitute(values, layout.axes);
  const auto ordered = ordered_axis(stage);
  if (!ordered || stage.scan) return values;
  const Expr& now = layout.axes.at(stage.axes[*ordered].var);
  const Expr reads = threads_share_steps(stage) ? layout.is_real : result_guard();
  const bool is_tiled = stage.write_cache && !runs_on_host(stage, stage.loops[0].id);
  const std::vector<size_t> across_tile = is_tiled ? coupled_axes(stage) : std::vector<size_t>{};
  Rewriter read_self([&](const Expr& e) {
    const auto result = std::ranges::find(stage.results, e->buffer, &Result::buffer);
    if (result == stage.results.end()) return e;
    const Expr& then = e->indices()[*ordered];
    Exprs place = stage.attachment ? layout.slots : Exprs(e->indices().begin(), e->indices().end());
    place[*ordered] = then;
    Expr inside = le(0, then) && lt(then, e->buffer->shape[*ordered]);
    for (const size_t d : across_tile) {
      // A read beyond the edge must not widen the tile.
      inside = inside && le(0, place[d]) && lt(place[d], e->buffer->shape[d]);
      place[d] = maximum(minimum(place[d], e->buffer->shape[d] - 1), 0);
    }
    const Expr earlier = stage.reversed ? lt(now, then) : lt(then, now);
    return load(targets[result - stage.results.begin()], place, inside && earlier && reads);
  });
  for (Expr& value : values) value = read_self(value);
  return values;
}

Expr StageCode::result_guard() const {
  const bool is_in_registers =
      stage.write_cache && stage.write_cache->space == local && !layout.is_cooperative();
  return is_in_registers ? boolean(true) : layout.stores;
}

Exprs StageCode::place_of(const Result& result) const {
  return stage.attachment ? layout.slots : substitute(result.indices, layout.axes);
}

Exprs StageCode::shared_loops(bool of_reduction, const LoopSet& kept) const {
  Exprs vars;
  for (size_t n = layout.first_shared; n < loops().size(); ++n) {
    const LoopInstance& loop = loops()[n];
    if (kept[n] && is_reduction(loop.planned) == of_reduction && loop.var->var->extent != Expr(1))
      vars.push_back(loop.var);
  }
  return vars;
}

Stmt StageCode::share_out(const Stmt& body, const LoopSet& kept, const Exprs& reduced) const {
  return layout.is_cooperative() ? make(TileLoop{shared_loops(false, kept), reduced, body, layout.scope})
                                 : body;
}

Stmt StageCode::wrap(size_t first, size_t end, Stmt body, const LoopSet& kept, const Expr& mask) {
  for (size_t n = end; n-- > first;) {
    if (!kept[n]) continue;
    const Trips trips = unmasked_trips(*this, n, mask);
    const Expr& extent = layout.extents[n];
    For loop = *as<For>(build_loop(builder, loops()[n], extent, body));
    if (trips.end.defined()) loop.extent = minimum(extent, maximum(trips.end, 0));
    if (trips.first.defined()) loop.first = maximum(minimum(trips.first, loop.var->var->extent), 0);
    body = make(std::move(loop));
  }
  return body;
}

Stmt StageCode::repeat_spatial(size_t first, Stmt body, const LoopSet& kept) {
  for (size_t n = layout.first_shared; n-- > first;) {
    if (kept[n] && !is_reduction(loops()[n].planned))
      body = build_loop(builder, loops()[n], layout.extents[n], body);
  }
  return body;
}

}  // namespace lanewise::ir
