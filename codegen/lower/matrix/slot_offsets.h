#pragma once

#include "ir/stmt.h"

namespace lanewise::codegen {

/// Has the positions that `body` compares, or converts to floats, worked out once for all of a thread's
/// slots. Each slot then adds only a constant.
///     j + 8 * slot < i  =>  clamped(j - i) < -8 * slot
ir::Stmt with_slot_offsets(const ir::Stmt& body, const ir::Exprs& slot_digits);

}  // namespace lanewise::codegen
