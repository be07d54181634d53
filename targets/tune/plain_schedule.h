#pragma once

#include "dsl/schedule/schedule.h"
#include "targets/tune/sizes.h"

namespace lanewise::targets {

/// Owes nothing to the recipes: it gives each element a thread, and each stage a launch.
Schedule plain_schedule(const Schedule& unscheduled, const AtSizes& at_sizes);

}  // namespace lanewise::targets
