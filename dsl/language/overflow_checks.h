#pragma once

#include <string>

#include "ir/definition.h"

namespace lanewise::dsl {

/// Indices are simplified as integers that never wrap. Adds to a compute's requirements that the run-time
/// sizes keep this true.
void require_exact_indices(const std::string& name, ir::Definition& definition);

}  // namespace lanewise::dsl
