#pragma once

#include "ir/program.h"

namespace lanewise::codegen {

/// The same launch, converting 8-bit floats by arithmetic on their bits, for targets that have no
/// instruction.
ir::Launch without_float8_casts(ir::Launch launch);

}  // namespace lanewise::codegen
