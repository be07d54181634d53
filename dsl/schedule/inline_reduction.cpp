#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Refusal;
using ir::Stage;

/// With all its reductions in its formula.
Stage as_formula(const Stage& stage) {
  if (stage.touched || stage.attachment || !stage.companions.empty() || ir::ordered_axis(stage) ||
      ir::scatters(stage))
    throw Refusal(fmt::format("{} must be a plain compute that no step has changed", stage.name));
  dsl::check_is_silent(stage);
  Stage formula = dsl::without_own_reduction(stage);
  for (const ir::Result& result : formula.results) {
    if (ir::has_node(result.value, dsl::is_unbounded_reduction))
      throw Refusal(fmt::format("an extent in {} depends on data; bound it with minimum()", stage.name));
  }
  return formula;
}

size_t only_reader(const ir::Plan& plan, const Stage& stage) {
  const ir::Buffer& buffer = stage.results[0].buffer;
  if (!stage.reducer || stage.results.size() > 1)
    throw Refusal(fmt::format("{} must be a reduction with one result", stage.name));
  if (ir::must_be_stored(plan, buffer) || stage.is_stored ||
      std::ranges::count(plan.caches, buffer, &ir::Cache::source) > 0)
    throw Refusal(fmt::format("all of {} must be stored", stage.name));
  size_t reader = 0;
  int64_t reads = 0;
  for (size_t n = 0; n < plan.stages.size(); ++n) {
    if (!ir::reads(plan.stages[n], buffer)) continue;
    reader = n;
    reads += std::ranges::count(ir::loads_in(plan.stages[n]), buffer,
                                [](const ir::Expr& read) { return read->buffer; });
  }
  if (reads != 1) throw Refusal(fmt::format("{} is read in {} places, not in one", stage.name, reads));
  return reader;
}

}  // namespace

void Schedule::inline_reduction(const Tensor& tensor) {
  dsl::Edit::apply(state_, "inline_reduction", {tensor}, {}, [&](dsl::Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor);
    const Stage stage = edit.plan().stages[index];
    const size_t position = only_reader(edit.plan(), stage);
    const Stage reader = edit.plan().stages[position];
    Stage joined = dsl::with_own_reduction(dsl::with_inlined(as_formula(reader), as_formula(stage)));
    if (!reader.reducer && reader.results[0].value->op == ir::Op::Load) joined.name = stage.name;
    edit.dissolve(stage, "was inlined");
    for (const ir::PlannedLoop& loop : reader.loops) {
      if (ir::is_reduction(loop))
        edit.dissolve({.name = reader.name, .loops = {loop}}, "took in " + stage.name);
    }
    for (ir::Axis& axis : std::span(joined.axes).subspan(ir::rank_of(joined))) {
      joined.loops.push_back(edit.new_loop(axis.var->var->name, axis.kind));
      axis.loop = edit.give(joined.loops.back()).id;
    }
    edit.stage(position) = std::move(joined);
    edit.remove_stage(index);
    edit.retire(Tensor(stage.results[0].buffer), "it was inlined");
  });
}

}  // namespace lanewise
