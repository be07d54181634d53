#pragma once

#include "ir/stmt.h"

namespace lanewise::codegen {

/// Takes one operation off each weight of an online product. A thread with a large maximum subtracts it
/// first, since the rounding of r * c would then show. That branch could hold no barrier, so the scores
/// must stay in registers.
///     w = exp2((x - r) * c)  =>  if r * c is large: x -= r; r = 0;  w = exp2(fma(x, c, -(r * c)))
ir::Stmt fuse_references(const ir::Stmt& body);

}  // namespace lanewise::codegen
