#pragma once

#include <functional>

#include "ir/plan/plan.h"

namespace lanewise::ir {

struct LoopInstance {
  PlannedLoop planned;
  Expr var;
  /// Tighter than the variable's own extent where the axis's extent depends on other axes, and then in terms
  /// of those. It may be used instead wherever they are known.
  Expr exact_extent;
  bool is_bounded = true;  // false if only `exact_extent` limits the loop
};

struct Guard {
  Expr condition;
  AxisKind kind;
};

/// A stage's loops, once the size of the region that it computes is known.
struct Iteration {
  std::vector<LoopInstance> loops;  // outermost first
  Exprs positions;                  // for each axis, in terms of the loops
  /// The same, with a variable for each inner part of a split that later splits pad. Those keep their ranges,
  /// so a quotient by the split's factor stays put on the padding. `digits` gives their values.
  Exprs in_digits;
  Substitution digits;
  std::vector<Guard> guards;  // which points are real; may use the axes of a dependent extent
};

struct IterationOptions {
  /// A loop bound to `lane` that is longer than this becomes a serial loop around a whole wave.
  int wave_size = 32;
  /// The loops whose variable must allow for warm-up trips before 0.
  std::function<bool(LoopId)> starts_early;
};

/// The (row, column) of the tile with this number. Tiles go down a band of a few rows before they go across,
/// so that those which run together read the same parts of their operands.
std::pair<Expr, Expr> banded_order(const Expr& number, const Expr& rows, const Expr& columns);

/// `extents` has the region's extent for each axis that is not a reduction's. Throws Refusal.
Iteration iterate(const Stage& stage, const Exprs& extents, const IterationOptions& options = {});

}  // namespace lanewise::ir
