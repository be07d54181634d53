#pragma once

#include <string>

#include "ir/buffer.h"

namespace lanewise::dsl {

/// Proves every read of a compute in bounds, and a recurrence's reads of itself earlier than the element that
/// they serve. What depends on run-time sizes is added to its requirements. Throws DefinitionError.
void check_reads(const std::string& name, ir::Definition& definition);

}  // namespace lanewise::dsl
