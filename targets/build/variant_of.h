#pragma once

#include "ir/machine.h"
#include "ir/program.h"
#include "targets/runtime/variant.h"

namespace lanewise::targets {

/// The variant's condition alone, which is all that choosing among variants needs.
runtime::Formula condition_of(const ir::Program& program, const runtime::Contract& contract);
/// All of the variant but its code.
runtime::Variant variant_of(const ir::Program& program, const runtime::Contract& contract,
                            const Machine& machine, DeviceKind kind);

}  // namespace lanewise::targets
