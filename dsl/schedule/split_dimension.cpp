#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise {

Tensor Schedule::split_dimension(const Loop& loop, int factor) {
  std::optional<Tensor> result;
  dsl::Edit::apply(state_, "split_dimension", {}, {loop}, [&](dsl::Edit& edit) {
    const size_t index = dsl::find_loop(edit.state(), loop).stage;
    const ir::Stage stage = edit.stages()[index];
    if (!ir::is_elementwise(stage) || stage.touched || stage.attachment)
      throw ir::Refusal(fmt::format("{} must be a formula that no step has changed", stage.name));
    const auto d = std::ranges::find(stage.axes, loop.id, &ir::Axis::loop) - stage.axes.begin();
    const ir::Axis& axis = stage.axes[d];
    if (factor < 1 || axis.extent % factor != ir::Expr(0))
      throw ir::Refusal(fmt::format("{} does not divide {}, the extent of {}", factor,
                                    ir::to_string(axis.extent), loop.name));
    dsl::check_is_silent(stage);

    const auto with_parts = [&](const ir::Expr& outer, const ir::Expr& inner) {
      ir::Exprs axes = ir::spatial_variables(stage);
      axes[d] = inner;
      axes.insert(axes.begin() + d, outer);
      return axes;
    };
    const ir::Expr outer = ir::loop_variable(loop.name + "0", axis.extent / factor),
                   inner = ir::loop_variable(loop.name + "1", factor);
    const ir::Stage parted =
        dsl::stage_of_values(stage.name + "_split", with_parts(outer, inner),
                             {ir::substitute(stage.results[0].value, {{axis.var, outer * factor + inner}})});
    edit.stage(index).results[0].value =
        dsl::results_at(parted, with_parts(axis.var / factor, axis.var % factor))[0];
    result = edit.insert_stage(parted, index);
    edit.step().numbers = {factor};
  });
  return *result;
}

}  // namespace lanewise
