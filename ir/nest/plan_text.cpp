#include <fmt/format.h>

#include "ir/bounds.h"
#include "ir/nest/nest.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

/// Gives the reads of tensors the guards that lowering will, except for the parts that `known` implies.
Rewriter read_guards(const Expr& known) {
  return Rewriter([known](const Expr& e) {
    if (e->op != Op::Load || e->buffer->space != Space::global) return e;
    Expr guard = e->predicate();
    for (const Expr& part : conjuncts(in_bounds(e->buffer, e->indices()))) {
      if ((known && part) != known) guard = guard && part;
    }
    return load(e->buffer, {e->indices().begin(), e->indices().end()}, guard);
  });
}

Store with_read_guards(Store store, const Expr& known) {
  store.value = read_guards(known && store.predicate)(store.value);
  store.predicate = read_guards(known)(store.predicate);
  return store;
}

Stmt with_read_guards(const Stmt& s, const Expr& known) {
  if (const auto* store = as<Store>(s)) return make(with_read_guards(*store, known));
  if (const auto* copy = as<Copy>(s))
    return make(Copy{copy->coordinates, with_read_guards(copy->element, known)});
  const Stmt inside = map_children(s, [&](const Stmt& child) {
    if (const auto* loop = as<For>(s)) return with_read_guards(child, known && lt(loop->var, loop->extent));
    const auto* choice = as<If>(s);
    return with_read_guards(child,
                            choice != nullptr && child == choice->then ? known && choice->condition : known);
  });
  Rewriter guard = read_guards(known);
  return map_operands(inside, [&](const Expr& e) { return guard(e); });
}

}  // namespace

std::string to_string(const Plan& plan, std::optional<LoopId> marked) {
  constexpr int shown_wave_size = 32;
  const PlanIndex index(plan);
  const Stage* owner = marked ? index.owner(*marked) : nullptr;
  std::string text;
  for (const Stage& stage : plan.stages) {
    if (stage.attachment || (owner != nullptr && &index.root_of(*owner) != &stage)) continue;
    text += text.empty() ? "" : "\n";
    for (const Repetition& repetition : plan.repetitions) {
      const auto [first, end] = stages_of(plan, repetition);
      if (&stage < plan.stages.data() + first || &stage >= plan.stages.data() + end) continue;
      text +=
          fmt::format("# at each step {} of {}\n", repetition.step->var->name, to_string(repetition.steps));
    }
    try {
      for (const Stage& fill : fills_before(stage))
        text += to_string(build_nest(index, fill, shown_wave_size).body) + "\n";
      Nest nest = build_nest(index, stage, shown_wave_size);
      text += to_string(with_read_guards(nest.body, boolean(true)),
                        owner != nullptr ? nest.variables[*marked] : Expr());
    } catch (const Refusal& refusal) {
      text += fmt::format("# {} cannot be built: {}\n", stage.name, refusal.what());
    }
  }
  return text;
}

}  // namespace lanewise::ir
