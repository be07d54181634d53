#pragma once

#include "ir/plan/plan.h"

namespace lanewise::ir {

/// The parallel axes along which a recurrence reads its neighbours' results.
std::vector<size_t> coupled_axes(const Stage& stage);

/// Whether the threads of a block must meet after each step of a recurrence, since they read each other's
/// results. Throws Refusal if its loops, as they stand, could read a result before it is there.
bool threads_share_steps(const Stage& stage);

/// The layout of a tensor in the workspace. If only the latest steps of a recurrence are ever read, they take
/// turns in a ring.
Layout workspace_layout(const Plan& plan, const Buffer& tensor);

}  // namespace lanewise::ir
