#include "ir/plan/specialise.h"

#include "ir/bounds.h"
#include "ir/plan/queries.h"

namespace lanewise::ir {
namespace {

/// Only the first `order.size()` move.
template <class Item>
std::vector<Item> reordered(const std::vector<Item>& items, const std::vector<int>& order) {
  std::vector<Item> result = items;
  for (size_t d = 0; d < order.size(); ++d) result[d] = items[order[d]];
  return result;
}

class Specialiser {
 public:
  Specialiser(const Specialisation& known, std::unordered_map<Buffer, Buffer>& replaced)
      : known_(known), buffers_(replaced), variables_(known.sizes) {}

  Plan run(Plan plan) {
    for (Binding& binding : plan.bindings) binding.buffer = buffer(binding.buffer);
    for (Stage& stage : plan.stages) stage = specialised(std::move(stage));
    for (Cache& cache : plan.caches) cache.source = buffer(cache.source);
    for (Repetition& repetition : plan.repetitions) {
      specialise_steps(repetition);
      for (auto* tensors : {&repetition.states, &repetition.nexts}) {
        for (Buffer& tensor : *tensors) tensor = buffer(tensor);
      }
    }
    return plan;
  }

 private:
  [[nodiscard]] std::vector<int> order_of(const Buffer& tensor) const {
    const auto found = known_.orders.find(tensor);
    return found != known_.orders.end() ? found->second : std::vector<int>{};
  }

  Stage specialised(Stage stage) {
    for (Axis& axis : stage.axes) axis.var = variable(axis.var);
    stage = map_expressions(std::move(stage), [&](const Expr& e) { return rewrite_(e); });
    stage.axes = reordered(stage.axes, order_of(stage.results[0].buffer));
    stage.loops = reordered(stage.loops, order_of(stage.results[0].buffer));
    for (Result& result : stage.results) {
      for (Expr& index : result.indices) index = result.scatter ? index : rewrite_(index);
      result.indices = reordered(result.indices, order_of(result.buffer));
      result.buffer = buffer(result.buffer);
    }
    return stage;
  }

  void specialise_steps(Repetition& repetition) {
    repetition.step = variable(repetition.step);
    repetition.steps = substitute(repetition.steps, known_.sizes);
  }

  Buffer buffer(const Buffer& old) {
    if (!old) return old;
    if (const auto found = buffers_.find(old); found != buffers_.end()) return found->second;
    BufferNode description = *old;
    description.shape = reordered(substitute(old->shape, known_.sizes), order_of(old));
    description.layout = {};
    if (old->definition && old->definition->repetition) {  // a plan's iterate is found by its step
      Definition definition = *old->definition;
      Repetition repetition = *definition.repetition;
      specialise_steps(repetition);
      definition.repetition = std::make_shared<const Repetition>(std::move(repetition));
      description.definition = std::make_shared<const Definition>(std::move(definition));
    }
    return buffers_[old] = make_buffer(std::move(description));
  }

  Expr variable(const Expr& old) {
    const auto [entry, is_new] = variables_.try_emplace(old, old);
    if (const Expr& extent = old->var->extent; is_new && extent.defined()) {
      if (const Expr known = substitute(extent, known_.sizes); known != extent)
        entry->second = (is_step(old) ? step_variable : loop_variable)(old->var->name, known);
    }
    return entry->second;
  }

  const Specialisation& known_;
  std::unordered_map<Buffer, Buffer>& buffers_;
  Substitution variables_;
  Rewriter rewrite_{[this](const Expr& e) {
    if (e->op == Op::Var) return variable(e);
    if (e->op != Op::Load) return e;
    return load(buffer(e->buffer),
                reordered(Exprs(e->indices().begin(), e->indices().end()), order_of(e->buffer)));
  }};
};

}  // namespace

Plan specialised(Plan plan, const Specialisation& known, std::unordered_map<Buffer, Buffer>& replaced) {
  return Specialiser(known, replaced).run(std::move(plan));
}

}  // namespace lanewise::ir
