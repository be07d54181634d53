#pragma once

#include <string>

#include "targets/build/target.h"

namespace lanewise::targets {

/// A digest of all that `compile(program, target)` depends on, this build of the compiler included.
std::string cache_key(const ir::Program& program, const Target& target);

}  // namespace lanewise::targets
