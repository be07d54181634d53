#include "dsl/schedule/reduce_across_sequences.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/size_checks.h"
#include "dsl/schedule/stage_edits.h"
#include "ir/fused_product.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using namespace ir;
using ir::Expr;

bool is_as_defined(const Stage& stage) {
  return !stage.touched && !stage.attachment && stage.companions.empty() && !scatters(stage);
}

/// The consumer's axes in the order of the producer's, if each of its terms reads that one point.
std::optional<Exprs> point_read(const Stage& consumer, const Stage& producer) {
  const auto is_produced = [&](const Expr& e) { return e->op == Op::Load && produces(producer, e->buffer); };
  if (std::ranges::any_of(consumer.results,
                          [&](const Result& result) { return has_node(result.value, is_produced); }))
    return {};
  std::optional<Exprs> point;
  for (const Expr& read : loads_in(consumer)) {
    if (!is_produced(read)) continue;
    const Exprs indices(read->indices().begin(), read->indices().end());
    if (point.value_or(indices) != indices) return {};
    point = indices;
  }
  if (!point || point->size() != consumer.axes.size()) return {};
  for (const Axis& axis : consumer.axes) {
    const auto found = std::ranges::find(*point, axis.var);
    if (found == point->end() || producer.axes[found - point->begin()].extent != axis.extent) return {};
  }
  return point;
}

/// Adds one of the producer's sequences to `joined`. Returns the values of its results at the current step.
Exprs add_sequence(Stage& joined, const Stage& producer, const Exprs& point, size_t ordered) {
  const Exprs axes = spatial_variables(joined);
  Substitution at = zip(spatial_variables(producer), point);
  Exprs values;
  if (producer.scan) {
    for (size_t n = 0; n < producer.scan->terms.size(); ++n) {
      joined.scan->terms.push_back(substitute(producer.scan->terms[n], at));
      joined.scan->totals.push_back(at[producer.scan->totals[n]] =
                                        variable("total", producer.scan->totals[n]->type));
    }
    for (const Result& result : producer.results) values.push_back(substitute(result.value, at));
    return values;
  }
  std::unordered_map<Buffer, Buffer> states;
  for (const Result& result : producer.results) {
    states[result.buffer] = make_buffer({.name = result.buffer->name,
                                         .dtype = result.buffer->dtype,
                                         .shape = joined.results[0].buffer->shape});
  }
  Rewriter read_states([&](const Expr& e) {
    if (!states.contains(e->buffer)) return e;
    Exprs earlier = axes;
    earlier[ordered] = e->indices()[*ordered_axis(producer)];
    return load(states.at(e->buffer), earlier, e->predicate());
  });
  for (const Result& result : producer.results) {
    values.push_back(read_states(substitute(result.value, at)));
    joined.results.push_back({states.at(result.buffer), axes, values.back()});
  }
  return values;
}

Stage joined_with(const Stage& consumer, const Stage& producer, const Exprs& point, int64_t sequences) {
  const Axis& across = consumer.axes.back();
  const size_t ordered =
      std::ranges::find(consumer.axes, point[*ordered_axis(producer)], &Axis::var) - consumer.axes.begin();
  Stage joined = {.name = consumer.name,
                  .axes = {consumer.axes.begin(), consumer.axes.end() - 1},
                  .reversed = producer.reversed,
                  .results = consumer.results,
                  .loops = {consumer.loops.begin(), consumer.loops.end() - 1}};
  joined.axes[ordered].kind = joined.loops[ordered].axis_kind = AxisKind::ordered;
  if (producer.scan) joined.scan = {joint_reducer(std::vector(sequences, producer.scan->reducer))};

  Exprs totals = consumer.reducer->identity;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    Substitution known = {{across.var, sequence}};
    const Exprs values = add_sequence(joined, producer, substitute(point, known), ordered);
    for (size_t n = 0; n < values.size(); ++n) known[load(producer.results[n].buffer, point)] = values[n];
    const Exprs terms = substitute(consumer.terms, known), before = totals;
    totals = consumer.reducer->combine(before, terms);
    for (size_t n = 0; n < terms.size(); ++n) {
      if (sums_element(*consumer.reducer, n)) totals[n] = add_term(before[n], terms[n]);
    }
  }
  for (size_t n = 0; n < consumer.results.size(); ++n)
    joined.results[n].value =
        checked(substitute(consumer.results[n].value, zip(consumer.totals, totals))).node();
  return joined;
}

}  // namespace

bool reduce_across_sequences(Edit& edit, size_t consumer_index, size_t producer_index) {
  const Plan& plan = edit.plan();
  const Stage consumer = plan.stages[consumer_index], producer = plan.stages[producer_index];
  const std::optional<size_t> ordered = ordered_axis(producer);
  if (!ordered || producer.reducer || producer.launch_per_step || !is_as_defined(producer) ||
      !is_as_defined(consumer) || ordered_axis(consumer) || consumer.axes.size() != rank_of(consumer) + 1)
    return false;
  const int64_t sequences = as_integer(consumer.axes.back().extent).value_or(0);
  const int64_t width = producer.scan ? std::ssize(producer.scan->terms) : std::ssize(producer.results);
  const std::optional<Exprs> point = point_read(consumer, producer);
  const auto is_kept = [&](const Result& result) {
    return must_be_stored(plan, result.buffer) || result.indices != spatial_variables(producer);
  };
  const auto is_other_reader = [&](const Stage& stage) {
    return &stage != &plan.stages[consumer_index] && &stage != &plan.stages[producer_index] &&
           reads(stage, producer);
  };
  if (!point || (*point)[*ordered] == consumer.axes.back().var || sequences < 1 ||
      sequences * width > limits::tuple_elements || std::ranges::any_of(producer.results, is_kept) ||
      std::ranges::any_of(plan.stages, is_other_reader))
    return false;
  check_run_together(plan, producer_index, consumer_index);
  check_is_silent(producer);
  check_is_silent(consumer);

  const std::string fate = "now runs in the loops of " + consumer.name;
  edit.dissolve(producer, fate);
  edit.retire(consumer.loops.back().id,
              fmt::format("it was unrolled when {} joined {}", consumer.name, producer.name));
  for (const Result& result : producer.results) {
    const Tensor gone(result.buffer);
    if (std::ranges::count(edit.state().tensors, gone, &TensorRecord::tensor) > 0)
      edit.retire(gone, "it " + fate);
  }
  edit.stage(consumer_index) = joined_with(consumer, producer, *point, sequences);
  edit.remove_stage(producer_index);
  return true;
}

}  // namespace lanewise::dsl
