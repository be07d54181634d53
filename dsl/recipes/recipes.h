#pragma once

#include "dsl/recipes/knobs.h"
#include "dsl/schedule/schedule.h"
#include "ir/machine.h"

namespace lanewise::dsl {

/// `schedule`, with a recipe applied to each stage that no step has touched.
Schedule apply_recipes(Schedule schedule, const Machine& machine, Knobs& knobs,
                       Precision precision = Precision::exact);
/// The same, with every knob at its default.
Schedule apply_recipes(Schedule schedule, const Machine& machine, Precision precision = Precision::exact);

}  // namespace lanewise::dsl
