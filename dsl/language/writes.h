#pragma once

#include <optional>

#include "dsl/language/definitions.h"

namespace lanewise::dsl {

/// For each point of `axes` at which `mask` holds, a value and where it goes.
struct Writes {
  ir::Exprs axes, indices;
  ir::Expr value, mask = ir::boolean(true);
};

/// A scatter stage of writes that are known to be in bounds. Without `atomic`, no two may have one place, and
/// without a `base`, every place must have one.
Tensor define_writes(ir::Definition definition, const ir::Exprs& shape, const std::optional<Tensor>& base,
                     const Writes& writes, std::optional<ir::Op> atomic = {});

/// The same writes, as a proof may see them: a running count of the mask is an axis of its own, and a clamp
/// that the mask makes needless is gone.
struct WritesInProofs {
  Writes writes;
  bool have_distinct_places = false;
};
WritesInProofs for_proofs(const Writes& writes);

}  // namespace lanewise::dsl
