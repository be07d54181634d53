#pragma once

#include <string>

#include "ir/definition.h"

namespace lanewise::dsl {

/// Proves every read of a compute in bounds, and a recurrence's reads of itself earlier than the element that
/// they serve. What depends on run-time sizes is added to its requirements. Throws DefinitionError.
void check_reads(const std::string& name, ir::Definition& definition);
/// The same for a scatter, which evaluates `value` and writes `place`, a Load, only where `mask` holds.
void check_scatter(const std::string& name, ir::Definition& definition, const ir::Expr& mask,
                   const ir::Expr& value, const ir::Expr& place);

}  // namespace lanewise::dsl
