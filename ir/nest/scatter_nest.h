#pragma once

#include "ir/nest/stage_code.h"

namespace lanewise::ir {

/// `store`, or the atomic accesses that combine its value with what is there by `atomic`.
Stmt combine_into(const Store& store, std::optional<Op> atomic);

/// `body`, which is all that a block runs under the stage's write cache, with its atomics sent to shared
/// memory. The block then combines what it has gathered into the tensor. Throws Refusal.
Stmt privatised(const StageCode& code, const Stmt& body);

}  // namespace lanewise::ir
