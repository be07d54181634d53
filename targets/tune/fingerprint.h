#pragma once

#include <string>

#include "dsl/schedule/schedule.h"

namespace lanewise::targets {

/// A hash of a schedule's arguments, types, shapes and formulas, but not of its names or its steps. Records
/// files hold it, so it must stay the same from release to release.
std::string fingerprint(const Schedule& schedule);

}  // namespace lanewise::targets
