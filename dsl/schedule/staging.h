#pragma once

#include <vector>

#include "ir/plan/plan.h"

namespace lanewise::dsl {

/// The stages for the tensors of one definition that a kernel needs, without loops, their own last. A
/// reduction that is the same for many elements gets a stage of its own, so that it is done once. So does any
/// in a scan or a scatter.
std::vector<ir::Stage> stages_of(const std::vector<ir::Buffer>& tensors);
/// The stage for `buffer[axes] = value`, without loops. The first reduction of `value` becomes its own.
ir::Stage make_stage(const ir::Buffer& buffer, const ir::Exprs& axes, const ir::Expr& value);
/// The first reduction of its values becomes its own, with each other that has the same extents. Their axes
/// get no loops.
ir::Stage with_own_reduction(ir::Stage stage);
/// The reductions that a stage's threads run by themselves: those in its terms, then those in its results.
/// One that stands inside another is left out.
ir::Exprs serial_reductions(const ir::Stage& stage);
/// If the stage's own reduction needs no earlier result, and no step has touched the stage, this puts it back
/// into the formula, among the serial ones. Any other stage stays as it is.
ir::Stage without_own_reduction(ir::Stage stage);
/// With no reduction, once its results no longer use the totals.
ir::Stage without_reduction(ir::Stage stage);
/// The same as without_own_reduction for a recurrence, which runs even its own reduction serially.
ir::Stage without_own_serial_reduction(ir::Stage stage);
/// The terms of a reduction, without their mask, and without the scales that `tensorize` moves out of a sum.
ir::Exprs bare_terms(ir::Stage stage);
/// If the stage's reduction is several plain sums, all but the last become its companions, down to `at`.
void separate_sums(ir::Stage& stage, ir::LoopId at);
/// A stage without loops, and a new tensor called `name` for each of `values`. Throws ir::Refusal if their
/// shape is past the limits.
ir::Stage stage_of_values(const std::string& name, const ir::Exprs& axes, const ir::Exprs& values);
/// A Load of each of a stage's results.
ir::Exprs results_at(const ir::Stage& stage, const ir::Exprs& place);

/// `reader`, with the formula of an elementwise stage where it reads that. Throws ir::Refusal if it grows too
/// large.
ir::Stage with_inlined(const ir::Stage& reader, const ir::Stage& formula);
/// Throws ir::Refusal if a stage that is to be computed more than once prints.
void check_is_silent(const ir::Stage& stage);

/// An index from data that one spatial axis decides, and that chooses an operand of the stage's terms.
struct RowKey {
  static constexpr int64_t most_values = 1024;
  ir::Expr index;
  int64_t values = 0;
};
std::optional<RowKey> key_of_rows(const ir::Stage& stage, size_t axis);

/// Whether an extent comes from data, with no bound or with one that no loop could afford to run to.
bool is_unbounded(const ir::Expr& extent);
bool is_unbounded_reduction(const ir::Expr& e);
/// Whether `e` is a reduction that no stage's loops can run. They take their extent from a bound or from a
/// plain formula, and only a serial loop runs code for it.
bool must_run_serially(const ir::Expr& e);

}  // namespace lanewise::dsl
