#pragma once

#include <optional>

#include "ir/plan/plan.h"

// Rewrites of one stage, and their conditions, which primitives and recipes share.
namespace lanewise::dsl {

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

}  // namespace lanewise::dsl
