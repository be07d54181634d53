#pragma once

#include <string>

#include "targets/tune/tune.h"

namespace lanewise::targets {

/// What the report holds against a kernel, if that is enough to rule it out; or else "".
std::string flaw_of(const Kernel& kernel, const Sizes& sizes);

}  // namespace lanewise::targets
