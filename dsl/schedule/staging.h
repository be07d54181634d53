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
/// Of a tensor with these axes. Throws ir::Refusal if it is past the limits.
ir::Exprs shape_along(const std::string& name, const ir::Exprs& axes);
/// A stage without loops, and a new tensor called `name` for each of `values`.
ir::Stage stage_of_values(const std::string& name, const ir::Exprs& axes, const ir::Exprs& values);
/// The same for the prefix sums of `term` along the last axis.
ir::Stage running_sum(const std::string& name, const ir::Exprs& axes, const ir::Expr& term, DType type);
/// A Load of each of a stage's results.
ir::Exprs results_at(const ir::Stage& stage, const ir::Exprs& place);

/// Whether an extent comes from data, with no bound or with one that no loop could afford to run to.
bool is_unbounded(const ir::Expr& extent);
bool is_unbounded_reduction(const ir::Expr& e);
/// Whether `e` is a reduction that no stage's loops can run. They take their extent from a bound or from a
/// plain formula, and only a serial loop runs code for it.
bool must_run_serially(const ir::Expr& e);

}  // namespace lanewise::dsl
