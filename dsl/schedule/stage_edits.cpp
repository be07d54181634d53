#include "dsl/schedule/stage_edits.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/prints.h"
#include "dsl/language/size_checks.h"
#include "dsl/schedule/online_reduction.h"
#include "ir/bounds.h"
#include "ir/plan/queries.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::dsl {

using namespace ir;
using ir::Expr;

Stage without_own_serial_reduction(Stage stage) {
  return ordered_axis(stage) ? without_own_reduction(std::move(stage)) : stage;
}

Stage without_own_reduction(Stage stage) {
  if (!stage.reducer || stage.touched || !stage.companions.empty()) return stage;
  Reduction own = {.reducer = stage.reducer, .values = stage.terms};
  for (const Axis& axis : std::span(stage.axes).subspan(rank_of(stage))) {
    own.axes.push_back(axis.var);
    own.extents.push_back(axis.extent);
  }
  const auto is_own = [&](const Expr& read) { return produces(stage, read->buffer); };
  if (std::ranges::any_of(loads_in(reduce(own, 0)), is_own)) return stage;
  Substitution totals;
  for (size_t n = 0; n < stage.totals.size(); ++n) {
    const Reducer& joint = *own.reducer;
    const ReducerRef alone = standard_equivalent(
        {"", {joint.left[n]}, {joint.right[n]}, {joint.combined[n]}, {joint.identity[n]}});
    totals[stage.totals[n]] = alone && !ordered_axis(stage)
                                  ? reduce({alone, {own.values[n]}, own.axes, own.extents}, 0)
                                  : reduce(own, static_cast<int>(n));
  }
  for (Result& result : stage.results) result.value = substitute(result.value, totals);
  return without_reduction(std::move(stage));
}

Stage without_reduction(Stage stage) {
  stage.axes.resize(rank_of(stage));
  std::erase_if(stage.loops, is_reduction);
  stage.reducer = nullptr;
  stage.terms.clear();
  stage.totals.clear();
  return stage;
}

Exprs bare_terms(Stage stage) {
  move_scales_out(stage);
  return unmasked(stage).values;
}

void separate_sums(Stage& stage, LoopId at) {
  if (stage.terms.size() < 2) return;
  for (size_t n = 0; n < stage.terms.size(); ++n) {
    if (!sums_element(*stage.reducer, n)) return;
  }
  const auto sum_of = [](const Expr& term) { return simple_reducer(Op::Add, term->dtype()); };
  for (size_t n = 0; n + 1 < stage.terms.size(); ++n) {
    stage.companions.push_back({stage.name,
                                spatial_variables(stage),
                                sum_of(stage.terms[n]),
                                {stage.terms[n]},
                                {stage.totals[n]},
                                {at}});
  }
  stage.reducer = sum_of(stage.terms.back());
  for (Exprs* tuple : {&stage.terms, &stage.totals}) tuple->erase(tuple->begin(), tuple->end() - 1);
}

std::optional<RowKey> key_of_rows(const Stage& stage, size_t axis) {
  Exprs others = spatial_variables(stage), reduced;
  if (axis >= others.size()) return {};
  others.erase(others.begin() + static_cast<ptrdiff_t>(axis));
  for (const Axis& own : std::span(stage.axes).subspan(rank_of(stage))) {
    if (!only_of_sizes(own.extent)) return {};
    reduced.push_back(own.var);
  }
  if (std::ranges::any_of(stage.terms, has_reduction)) return {};
  for (const Expr& read : loads_in(stage.terms)) {
    for (size_t d = 0; d < read->indices().size() && uses_any(read, others) && uses_any(read, reduced); ++d) {
      const Expr& index = read->indices()[d];
      const int64_t values = as_integer(read->buffer->shape[d]).value_or(0);
      if (index->reads_memory && uses(index, stage.axes[axis].var) && !uses_any(index, others) &&
          !uses_any(index, reduced) && values > 0 && values <= RowKey::most_values)
        return RowKey{index, values};
    }
  }
  return {};
}

Stage with_inlined(const Stage& reader, const Stage& formula) {
  const Buffer& buffer = formula.results[0].buffer;
  const bool prints = has_prints(formula.results[0].value);
  Rewriter expand([&](const Expr& e) {
    if (e->buffer != buffer) return e;
    // A read that a select passes over may lie outside the tensor, where it has no element to print.
    const Expr element = element_of(formula, e->indices());
    return prints ? guard_prints(element, in_bounds(buffer, e->indices())) : element;
  });
  return map_expressions(reader, [&](const Expr& e) {
    Expr expanded = checked(expand(e)).node();
    const int64_t nodes = count_operations(expanded);
    if (nodes <= limits::expression_nodes) return expanded;
    throw Refusal(fmt::format("{} would grow to {} operations, past the limit of {}; use compute_at",
                              reader.name, nodes, limits::expression_nodes));
  });
}

void check_is_silent(const Stage& stage) {
  map_expressions(stage, [&](const Expr& e) {
    if (has_prints(e)) throw Refusal(fmt::format("{} would print more often than it should", stage.name));
    return e;
  });
}

}  // namespace lanewise::dsl
