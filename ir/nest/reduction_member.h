#pragma once

#include <algorithm>

#include "ir/nest/contraction.h"
#include "ir/nest/stage_code.h"

namespace lanewise::ir {

/// One of the reductions in a stage's loops: a companion, or the stage's own.
struct Member : Companion {
  Expr mask = boolean(true);  // taken off its terms
  Exprs guards;               // where a term counts: that, and the ends of the loops
  size_t own_from = 0;        // the position from which it has loops of its own
  StageCode::LoopSet loops;
  Exprs registers;  // a Load for each total
  bool is_product = false;
  std::unique_ptr<Contraction> product;
  Exprs factors;  // a Load for each rescaling
};

inline bool rescales(const Companion& maximum, const Companion& member) {
  return std::ranges::any_of(maximum.rescalings, [&](const Rescaling& rescaling) {
    return std::ranges::count(member.totals, rescaling.total) > 0;
  });
}

inline bool is_rescaled(const Companion& member, const Stage& stage) {
  return std::ranges::any_of(stage.companions,
                             [&](const Companion& other) { return rescales(other, member); });
}

}  // namespace lanewise::ir
