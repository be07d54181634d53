#include "ir/nest/stage_loops.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/nest/contraction.h"
#include "ir/nest/serial.h"
#include "ir/printer.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

class LoopLayout {
 public:
  LoopLayout(NestBuilder& builder, const Stage& stage, const Destination& destination)
      : builder_(builder), stage_(stage), destination_(destination), space_(destination.buffers[0]->space) {
    const auto slides_at = [&](LoopId loop) {
      // A cache that has lost its readers does not stop its loop from being bound or vectorized.
      const auto is_concurrent = [&](const PlannedLoop& planned) {
        return planned.id == loop &&
               (planned.kind == LoopKind::bound || planned.kind == LoopKind::vectorized);
      };
      return std::ranges::none_of(stage.loops, is_concurrent) &&
             std::ranges::any_of(builder.plan.attached_at(loop),
                                 [](const auto& tile) { return attachment_of(tile).slide; });
    };
    iteration_ = iterate(stage, destination.region.extents(), {builder.wave_size, slides_at});
    layout_.loops = iteration_.loops;
    layout_.scope = builder.scope_of(stage);
    layout_.first_shared = layout_.is_cooperative() ? claim_waves(builder, stage, loops()) : loops().size();
    bind_axes();
    for (size_t n = 0; n < loops().size(); ++n) layout_.extents.push_back(extent_of(n));
    collect_guards();
  }

  StageLoops take() { return std::move(layout_); }

 private:
  [[nodiscard]] const std::vector<LoopInstance>& loops() const { return layout_.loops; }

  void bind_axes() {
    const Region& region = destination_.region;
    Substitution at;
    for (size_t d = 0; d < region.positions.size(); ++d) {
      const Expr& extent = region.positions[d]->var->extent;
      // A tile's tables end where it does, and a tensor can be read past its end.
      Expr position =
          stage_.attachment ? minimum(iteration_.positions[d], extent - 1) : iteration_.positions[d];
      if (stage_.reversed && stage_.axes[d].kind == AxisKind::ordered) position = extent - 1 - position;
      at[region.positions[d]] = position;
    }
    Exprs values = substitute(region.indices, at);
    layout_.slots = substitute(region.slots, at);
    values.insert(values.end(), iteration_.positions.begin() + std::ssize(values),
                  iteration_.positions.end());
    for (size_t n = 0; n < values.size(); ++n) layout_.axes[stage_.axes[n].var] = values[n];
    if (!iteration_.digits.empty() && !stage_.attachment && !ordered_axis(stage_)) {
      for (size_t n = 0; n < values.size(); ++n)
        layout_.in_digits[stage_.axes[n].var] = iteration_.in_digits[n];
      layout_.digits = iteration_.digits;
    }

    for (const LoopInstance& loop : loops()) {
      builder_.nest.variables[loop.planned.id] = loop.var;
      if (loop.planned.kind != LoopKind::bound) continue;
      check_binding(loop);
      builder_.nest.bound.push_back({loop.var, loop.planned.axis, loop.planned.persistent});
    }
  }

  void check_binding(const LoopInstance& loop) const {
    const auto refuse = [&](std::string_view reason) {
      throw Refusal(fmt::format("{} of {} is bound to {}, but {}", loop.planned.name, stage_.name,
                                name_of(loop.planned.axis), reason),
                    loop.planned.id);
    };
    if (is_block_axis(loop.planned.axis)) {
      if (stage_.attachment) refuse("that stage runs inside another stage's blocks");
    } else if (space_ == local && !is_reduction(loop.planned)) {
      refuse("that stage is kept in registers, where each thread computes what it reads; use shared memory");
    } else if (space_ == local) {
      const auto along_axis = [&](const BoundLoop& other) {
        return !is_block_axis(other.axis) && dimension_of(other.axis) == dimension_of(loop.planned.axis) &&
               std::ranges::any_of(destination_.region.indices,
                                   [&](const Expr& index) { return uses(index, other.var); });
      };
      if (std::ranges::any_of(builder_.nest.bound, along_axis)) {
        refuse("those threads read different elements of it; use shared memory, or another axis");
      }
    }
  }

  /// The tightest extent that is known outside the loop, and the same for all threads if they meet inside it.
  [[nodiscard]] Expr extent_of(size_t position) const {
    const LoopInstance& loop = loops()[position];
    const Expr& largest = loop.var->var->extent;
    const bool is_serial = loop.planned.kind == LoopKind::serial && position < layout_.first_shared;
    if (!is_serial && !(loop.planned.kind == LoopKind::bound && is_block_axis(loop.planned.axis)) &&
        (largest->op != Op::Const || !loop.is_bounded)) {
      throw Refusal(fmt::format("{} needs a constant extent, not {}; split it, and use the inner part",
                                loop.planned.name, to_string(loop.exact_extent)),
                    loop.planned.id);
    }
    if (loop.planned.kind == LoopKind::vectorized && largest->range.high > limits::vector_lanes) {
      throw Refusal(
          fmt::format("{} has {} iterations, and a vector at most {} lanes; split it, and use the inner part",
                      loop.planned.name, largest->range.high, limits::vector_lanes),
          loop.planned.id);
    }
    if (!is_serial || loop.exact_extent == largest) return largest;

    const auto inside = std::span(loops()).subspan(position);
    const bool threads_meet = std::ranges::any_of(inside, [&](const LoopInstance& other) {
      return !builder_.plan.attached_at(other.planned.id).empty();
    });
    const auto unknown = [&](const Expr& var) {
      if (builder_.is_thread_variable(var)) return threads_meet;
      return std::ranges::any_of(inside, [&](const LoopInstance& other) {
        return other.var == var && other.planned.kind != LoopKind::bound;
      });
    };
    Exprs exact = {bind(loop.exact_extent)};
    const bool is_plain = is_empty(extract_statements(exact, boolean(true)));
    if (is_plain && std::ranges::none_of(free_variables(exact[0]), unknown)) {
      return loop.is_bounded ? minimum(exact[0], largest) : exact[0];
    }
    if (!loop.is_bounded) {
      throw Refusal(
          fmt::format("the extent of {} depends on data, so it must stay inside the loops that it depends "
                      "on, with nothing attached in it; or bound it with minimum()",
                      loop.planned.name),
          loop.planned.id);
    }
    const Expr relaxed = is_plain ? bounds_of(exact[0], unknown).high : Expr();
    return relaxed.defined() ? minimum(relaxed, largest) : largest;
  }

  void collect_guards() {
    std::array<Expr, 3> writers = {1, 1, 1};
    for (const LoopInstance& loop : loops()) {
      if (!is_thread_bound(loop.planned)) continue;
      const size_t d = dimension_of(loop.planned.axis);
      if (is_reduction(loop.planned)) {
        layout_.term_guards.push_back(lt(builder_.nest.thread_ids[d], loop.var->var->extent));
        layout_.reduced_axes.push_back(loop.planned.axis);
      } else {
        writers[d] = loop.var->var->extent;
      }
    }
    // The threads that share loops out hold different elements of the result.
    const size_t first = layout_.scope == Scope::warpgroup ? 2 : layout_.scope == Scope::wave ? 1 : 0;
    Expr is_writer = boolean(true);
    for (size_t d = first; d < 3; ++d) is_writer = is_writer && lt(builder_.nest.thread_ids[d], writers[d]);
    for (const auto& [condition, kind] : iteration_.guards) {
      const Expr guard = bind(condition);
      bool ends_a_loop = false;
      for (size_t n = 0; n < loops().size(); ++n)
        ends_a_loop |= guard == lt(loops()[n].var, layout_.extents[n]);
      if (kind != AxisKind::reduction) {
        layout_.is_real = layout_.is_real && guard;
        if (kind == AxisKind::parallel) layout_.is_sequence = layout_.is_sequence && guard;
      } else if (!ends_a_loop) {
        layout_.term_guards.push_back(guard);
      }
    }
    layout_.is_writer = is_writer;
    layout_.stores = space_ == local ? layout_.is_real : layout_.is_real && is_writer;
  }

  [[nodiscard]] Expr bind(const Expr& e) const { return substitute(e, layout_.axes); }

  NestBuilder& builder_;
  const Stage& stage_;
  const Destination& destination_;
  Space space_;
  Iteration iteration_;
  StageLoops layout_;
};

}  // namespace

StageLoops lay_out_loops(NestBuilder& builder, const Stage& stage, const Destination& destination) {
  return LoopLayout(builder, stage, destination).take();
}

}  // namespace lanewise::ir
