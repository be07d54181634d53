#pragma once

#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"

namespace lanewise::targets {

/// The fingerprints under which release 0.1 may have recorded these computes. A record holds only the hash,
/// so it is the formulas that are migrated: back to what the same source gave there.
std::vector<std::string> earlier_fingerprints(const Schedule& schedule);

}  // namespace lanewise::targets
