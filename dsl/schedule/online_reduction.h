#pragma once

#include "ir/plan/plan.h"

// Rewrites the sums of a stage so that they need a companion's total only as far as it has got.
namespace lanewise::dsl {

/// The terms of `stage` may use the totals of its last companion, as if they were finished. Afterwards a
/// factor such as 1 / total waits until they are, and a sum of exp(c * (x - total)), where the total is the
/// maximum of x, is rescaled as that grows. Throws ir::Refusal for any other use.
void make_online(ir::Stage& stage, const ir::Plan& plan);

/// Moves the factors that are the same for all terms, numbers and scalars, out of the stage's float sums.
void move_scales_out(ir::Stage& stage);

}  // namespace lanewise::dsl
