#pragma once

#include <vector>

#include "ir/plan/plan.h"

namespace lanewise::dsl {

/// The stages of one compute, without loops, its own last. A reduction that is the same for many elements
/// gets a stage of its own, so that it is done once.
std::vector<ir::Stage> stages_of(const ir::Buffer& compute);

}  // namespace lanewise::dsl
