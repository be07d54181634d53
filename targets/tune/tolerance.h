#pragma once

#include "dsl/schedule/schedule.h"
#include "targets/tune/bench.h"

namespace lanewise::targets {

/// How far two right schedules of these computes may differ, if recipes may multiply at `precision`.
Tolerance tolerance_of(const Schedule& schedule, Precision precision);

}  // namespace lanewise::targets
