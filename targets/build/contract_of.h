#pragma once

#include "ir/program.h"
#include "targets/runtime/contract.h"

namespace lanewise::targets {

/// Throws BuildError for a size that no argument's shape tells.
runtime::Contract contract_of(const ir::Signature& signature);

}  // namespace lanewise::targets
