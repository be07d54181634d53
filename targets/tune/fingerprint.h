#pragma once

#include <string>
#include <unordered_map>

#include "dsl/schedule/schedule.h"

namespace lanewise::targets {

/// Computes to be hashed in place of others. They read each other, and not the originals.
using StandIns = std::unordered_map<ir::Buffer, ir::Buffer>;

/// A hash of a schedule's arguments, types, shapes and formulas, but not of its names or its steps. Records
/// files hold it, so a change to it, or to the formula that some source gives, needs a migration in
/// earlier_fingerprints.h.
std::string fingerprint(const Schedule& schedule, const StandIns& stand_ins = {});

}  // namespace lanewise::targets
