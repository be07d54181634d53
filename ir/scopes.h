#pragma once

#include <string>

#include "ir/stmt.h"

namespace lanewise::ir {

/// The first fault in code that is only partly lowered, or nothing: a variable that is used outside the
/// statement that defines it, or a store that does not fit its buffer. `given` are defined throughout, as are
/// the sizes and the scalar arguments. `verify` asks much more of a finished program.
std::string find_scope_fault(const Stmt& body, const ExprSet& given);

}  // namespace lanewise::ir
