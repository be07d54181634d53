#pragma once

#include <cstdlib>
#include <string>

namespace lanewise::ir {

/// Empty if the variable is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace lanewise::ir
