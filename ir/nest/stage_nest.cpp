#include <fmt/format.h>

#include <algorithm>

#include "ir/nest/builder.h"
#include "ir/nest/contraction.h"
#include "ir/nest/serial.h"
#include "ir/nest/stage_loops.h"
#include "ir/nest/tiles.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

class StageNest {
 public:
  StageNest(NestBuilder& builder, const Stage& stage, const Destination& destination)
      : builder_(builder),
        stage_(stage),
        destination_(destination),
        layout_(lay_out_loops(builder, stage, destination)) {}

  Stmt build() {
    const size_t reduction = std::min<size_t>(
        std::ranges::find_if(loops(), is_reduction, &LoopInstance::planned) - loops().begin(),
        layout_.first_shared);
    std::vector<Buffer> targets = destination_.buffers;
    size_t cached = 0;
    // Threads that cooperate have their results in registers anyway.
    const bool is_cached =
        stage_.write_cache && !(layout_.is_cooperative() && stage_.write_cache->space == local);
    if (is_cached) {
      cached = position_of(stage_.write_cache->at) + 1;
      check_write_cache(cached, reduction);
      for (Buffer& target : targets) target = make_buffer(*target);
    }
    Stmt body = is_tensorized(stage_) ? multiply_then_store(reduction, targets)
                : stage_.reducer      ? reduce_then_store(reduction, targets)
                                      : share_out(store_results({}, targets));
    body = wrap(cached, reduction, body);
    if (is_cached) {
      for (size_t n = 0; n < targets.size(); ++n) body = write_back(n, targets[n], cached, body);
    }
    return wrap(0, cached, body);
  }

 private:
  [[nodiscard]] const std::vector<LoopInstance>& loops() const { return layout_.loops; }

  [[nodiscard]] size_t position_of(LoopId id) const {
    return std::ranges::find(loops(), id, [](const LoopInstance& loop) { return loop.planned.id; }) -
           loops().begin();
  }

  /// Binds the axes, and points a recurrence's reads of itself at `target`.
  [[nodiscard]] Exprs bind(Exprs values, const Buffer& target) const {
    Rewriter unmask([&](const Expr& e) { return builder_.plan.only_pads_an_input(e) ? e->args[1] : e; });
    for (Expr& value : values) value = unmask(value);
    values = substitute(values, layout_.axes);
    const auto ordered = ordered_axis(stage_);
    if (!ordered) return values;
    const Expr& now = layout_.axes.at(stage_.axes[*ordered].var);
    Rewriter read_self([&](const Expr& e) {
      if (e->op != Op::Load || e->buffer != stage_.results[0].buffer) return e;
      const Expr& then = e->indices()[*ordered];
      Exprs place = stage_.attachment ? layout_.slots : Exprs(e->indices().begin(), e->indices().end());
      place[*ordered] = then;
      const Expr inside = le(0, then) && lt(then, e->buffer->shape[*ordered]);
      const Expr earlier = stage_.reversed ? lt(now, then) : lt(then, now);
      return load(target, place, inside && earlier && result_guard());
    });
    for (Expr& value : values) value = read_self(value);
    return values;
  }

  /// A register tile may take values for points that are not real, as nothing writes them back.
  [[nodiscard]] Expr result_guard() const {
    return stage_.write_cache && stage_.write_cache->space == local && !layout_.is_cooperative()
               ? boolean(true)
               : layout_.stores;
  }

  [[nodiscard]] Exprs place_of(const Result& result) const {
    return stage_.attachment ? layout_.slots : substitute(result.indices, layout_.axes);
  }

  Stmt store_results(const Exprs& totals, const std::vector<Buffer>& targets) {
    Exprs values;
    for (const Result& result : stage_.results) values.push_back(result.value);
    values = substitute(bind(values, targets[0]), zip(stage_.totals, totals));
    Stmts body = {extract_statements(values, layout_.stores)};
    for (size_t n = 0; n < values.size(); ++n) {
      body.push_back(make(Store{targets[n], place_of(stage_.results[n]), values[n], result_guard()}));
    }
    return block(body);
  }

  /// True if the terms are all zero wherever `guard` is false, because they only read past the ends of
  /// tensors.
  [[nodiscard]] bool adds_nothing_outside(const Expr& guard, const Exprs& terms) const {
    Rewriter outside([&](const Expr& e) {
      if (e->op != Op::Load || e->buffer->space != Space::global) return e;
      const Stage* producer = builder_.plan.producer(e->buffer);
      if (producer != nullptr && (producer->attachment || producer == &stage_)) return e;
      return std::ranges::count(conjuncts(in_bounds(e->buffer, e->indices())), guard) > 0 ? zero(e->type) : e;
    });
    for (size_t n = 0; n < terms.size(); ++n) {
      if (outside(terms[n]) != stage_.reducer->identity[n]) return false;
    }
    return true;
  }

  [[nodiscard]] Expr where_terms_count(const Exprs& terms) const {
    Expr counts = boolean(true);
    for (const Expr& guard : layout_.term_guards) {
      if (!adds_nothing_outside(guard, terms)) counts = counts && guard;
    }
    return counts;
  }

  /// Registers, with an entry for each point of the loops that run inside the reduction or side by side with
  /// it.
  Exprs make_accumulators(size_t reduction, const Exprs& innermost = {}) {
    Exprs coordinates;
    Substitution loop_of;
    Interval size = {1, 1};
    for (size_t n = 0; n < layout_.first_shared; ++n) {
      const LoopInstance& loop = loops()[n];
      if (is_reduction(loop.planned) || loop.planned.kind == LoopKind::bound) continue;
      if (n < reduction && loop.planned.kind != LoopKind::vectorized) continue;
      coordinates.push_back(
          index_variable(loop.planned.name, {0, loop.var->range.high}, loop.var->var->extent));
      loop_of[coordinates.back()] = loop.var->var->extent == Expr(1) ? Expr(0) : loop.var;
      size = size * (coordinates.back()->range + Interval{1, 1});
    }
    const std::string name = stage_.name + "_" + stage_.reducer->name;
    coordinates.insert(coordinates.end(), innermost.begin(), innermost.end());
    if (size.high <= limits::register_tile || stage_.attachment || layout_.is_cooperative()) {
      return substitute(registers_like(stage_.totals, name, coordinates, stage_.name, layout_.scope),
                        loop_of);
    }
    if (!layout_.reduced_axes.empty()) {
      throw Refusal(
          fmt::format("a reduction across threads keeps its sums in registers, and {} would need more than "
                      "{}; move its other loops outside the reduction",
                      stage_.name, limits::register_tile),
          loops()[reduction].planned.id);
    }
    Exprs totals;
    const Result& result = stage_.results[0];
    for (const Expr& total : stage_.totals) {
      const Buffer buffer =
          make_buffer({.name = name, .dtype = total->dtype(), .shape = result.buffer->shape});
      builder_.nest.workspace.push_back(buffer);
      totals.push_back(load(buffer, place_of(result), layout_.stores));
    }
    return totals;
  }

  /// As a guard, a mask is shared by a whole tile of updates.
  Exprs unmasked_terms(const Buffer& target) {
    Exprs terms = bind(stage_.terms, target);
    const auto [value, mask] = unmasked(stage_, terms[0]);
    for (const Expr& condition : conjuncts(mask)) layout_.term_guards.push_back(condition);
    terms[0] = value;
    return terms;
  }

  Stmt multiply_then_store(size_t reduction, const std::vector<Buffer>& targets) {
    const Exprs terms = unmasked_terms(targets[0]);
    const Contraction product(
        stage_, std::span(loops()).subspan(layout_.first_shared), layout_.scope, terms[0],
        [&](const Expr& value) { return where_terms_count({value}); }, place_of(stage_.results[0]));
    const Exprs totals = make_accumulators(reduction, product.coordinates());
    const Stmt start = repeat_spatial(reduction, product.spread(assign(totals, stage_.reducer->identity)));
    const Stmt update = wrap(reduction, layout_.first_shared, product.multiply(totals[0]));
    return block({start, update, repeat_spatial(reduction, product.spread(store_results(totals, targets)))});
  }

  Stmt reduce_then_store(size_t reduction, const std::vector<Buffer>& targets) {
    const Exprs totals = make_accumulators(reduction, shared_loops(false));
    Exprs terms = unmasked_terms(targets[0]);
    Expr is_term = layout_.is_real;
    for (const Expr& guard : layout_.term_guards) is_term = is_term && guard;
    terms.push_back(where_terms_count(terms));
    const Stmt before = extract_statements(terms, is_term);
    const Expr counts = terms.back();
    terms.pop_back();

    const Stmt start = repeat_spatial(reduction, share_out(assign(totals, stage_.reducer->identity)));
    const Stmt step = block({before, accumulate(*stage_.reducer, totals, terms, counts)});
    const Stmt update = wrap(reduction, layout_.first_shared, share_out(step, shared_loops(true)));
    const Stmt across =
        layout_.reduced_axes.empty() && !layout_.is_cooperative()
            ? block({})
            : repeat_spatial(reduction,
                             share_out(make(AllReduce{stage_.reducer, totals, layout_.reduced_axes})));
    return block(
        {start, update, across, repeat_spatial(reduction, share_out(store_results(totals, targets)))});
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
      if (loop.planned.axis_kind == AxisKind::ordered)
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
    const Exprs place = place_of(stage_.results[result]);
    if (stage_.write_cache->space == local) {
      const Stmt stores =
          repeat_spatial(inside, make(Store{tensor, place, load(cached, place), layout_.stores}));
      check_earlier_results_have_registers(cached, body);
      return keep_in_tile(builder_, cached, local, block({body, stores})).first;
    }
    const auto ordered = ordered_axis(stage_);  // its reads before the first step must not widen the tile
    const auto [filled, tile] = keep_in_tile(builder_, cached, shared, body, ordered);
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

  /// The variables of the reduction's loops, or of the others, that cooperating threads share out.
  [[nodiscard]] Exprs shared_loops(bool of_reduction) const {
    Exprs vars;
    for (const LoopInstance& loop : std::span(loops()).subspan(layout_.first_shared)) {
      if (is_reduction(loop.planned) == of_reduction && loop.var->var->extent != Expr(1))
        vars.push_back(loop.var);
    }
    return vars;
  }

  [[nodiscard]] Stmt share_out(const Stmt& body, const Exprs& reduced = {}) const {
    return layout_.is_cooperative() ? make(TileLoop{shared_loops(false), reduced, body, layout_.scope})
                                    : body;
  }

  Stmt wrap(size_t first, size_t end, Stmt body) {
    for (size_t n = end; n-- > first;) body = build_loop(builder_, loops()[n], layout_.extents[n], body);
    return body;
  }

  /// Another nest of the loops from `first` on that are not a reduction's.
  Stmt repeat_spatial(size_t first, Stmt body) {
    for (size_t n = layout_.first_shared; n-- > first;) {
      if (!is_reduction(loops()[n].planned))
        body = build_loop(builder_, loops()[n], layout_.extents[n], body);
    }
    return body;
  }

  NestBuilder& builder_;
  const Stage& stage_;
  const Destination& destination_;
  StageLoops layout_;
};

}  // namespace

Stmt build_stage(NestBuilder& builder, const Stage& stage, const Destination& destination) {
  return StageNest(builder, stage, destination).build();
}

}  // namespace lanewise::ir
