#pragma once

#include <map>
#include <string>

#include "dsl/schedule/schedule.h"

namespace lanewise::fuzz {

using Sizes = std::map<std::string, int64_t>;

/// About how many expression nodes all threads evaluate. Tiles far larger than their tensors, one inside
/// another, can take hours to interpret.
double work_of(const Schedule& schedule, const Sizes& sizes);

}  // namespace lanewise::fuzz
