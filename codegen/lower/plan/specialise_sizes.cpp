#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

SizeFacts size_facts(const Plan& plan, const Assumptions& assumptions) {
  SizeFacts facts = {.condition = boolean(true)};
  if (!assumptions.packed) return facts;
  for (const Expr& size : plan.signature.sizes) {
    int64_t unit = 1;
    for (const Argument& argument : plan.signature.arguments) {
      const bool is_row_length = argument.shape.size() > 1 && argument.shape.back() == size;
      if (is_row_length && assumptions.aligned_rows)
        unit = std::max<int64_t>(unit, widest_lanes(argument.dtype));
    }
    const int64_t most = (assumptions.narrow_index ? highest(i32).integer : limits::extent) / unit;
    const Expr count =
        index_variable(size->var->name + (unit > 1 ? "_by_" + std::to_string(unit) : ""), {1, most});
    facts.specialised[size] = count * unit;
    facts.original[count] = size / unit;
    facts.condition = facts.condition && eq(size % unit, 0) && le(1, size) && le(size, most * unit);
  }
  return facts;
}

Plan specialise_sizes(Plan plan, const SizeFacts& facts) {
  if (facts.specialised.empty()) return plan;
  std::unordered_map<Buffer, Buffer> buffers = {{nullptr, nullptr}};
  const auto resized = [&](const Buffer& buffer) {
    const auto [entry, is_new] = buffers.try_emplace(buffer);
    if (!is_new) return entry->second;
    BufferNode description = *buffer;
    description.shape = substitute(description.shape, facts.specialised);
    description.layout = {};
    return entry->second = make_buffer(std::move(description));
  };
  Rewriter specialise([&](const Expr& e) {
    if (e->op == Op::Load) return load(resized(e->buffer), {e->indices().begin(), e->indices().end()});
    if (e->op != Op::Var) return e;
    if (facts.specialised.contains(e)) return facts.specialised.at(e);
    const Expr& extent = e->var->extent;
    if (!extent.defined() || extent->op == Op::Const) return e;
    return (is_step(e) ? step_variable : loop_variable)(e->var->name, substitute(extent, facts.specialised));
  });

  for (Binding& binding : plan.bindings) binding.buffer = resized(binding.buffer);
  for (Stage& stage : plan.stages) {
    for (Axis& axis : stage.axes) axis.var = specialise(axis.var);
    stage = map_expressions(std::move(stage), [&](const Expr& e) { return specialise(e); });
    for (Result& result : stage.results) {
      result.buffer = resized(result.buffer);
      if (result.scatter) continue;
      for (Expr& index : result.indices) index = specialise(index);
    }
  }
  for (Cache& cache : plan.caches) cache.source = resized(cache.source);
  for (Repetition& repetition : plan.repetitions) {
    repetition.step = specialise(repetition.step);
    repetition.steps = specialise(repetition.steps);
    for (auto* tensors : {&repetition.states, &repetition.nexts})
      std::ranges::transform(*tensors, tensors->begin(), resized);
  }
  return plan;
}

}  // namespace lanewise::codegen
