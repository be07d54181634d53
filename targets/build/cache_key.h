#pragma once

#include <string>

#include "targets/build/target.h"

namespace lanewise::targets {

/// A digest of all that a kernel's code depends on, this build of the compiler included. `chosen` is null if
/// recipes are to complete `given`.
std::string cache_key(const Schedule& given, const Schedule* chosen, const Target& target,
                      Precision precision);

}  // namespace lanewise::targets
