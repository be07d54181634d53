#pragma once

#include <unordered_map>

#include "ir/plan/queries.h"

namespace lanewise::ir {

/// The stages of one launch whose innermost loops a wave or a warpgroup runs together, with that scope. They
/// are the tensorized ones, and all that register tiles link to those. Such a tile is distributed: each
/// thread holds a part of it.
///
/// Linked stages have one scope: a warpgroup if they bind warpgroups and not warps, or else a wave.
using Cooperation = std::unordered_map<const Stage*, Scope>;
Cooperation cooperation_in(const PlanIndex& plan, const Stage& root);

/// `root`, and all the stages that are attached in it.
std::vector<const Stage*> stages_in_launch(const PlanIndex& plan, const Stage& root);
bool is_tensorized(const Stage& stage);

}  // namespace lanewise::ir
