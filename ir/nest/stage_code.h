#pragma once

#include "ir/nest/stage_loops.h"

namespace lanewise::ir {

/// A stage with its loops laid out, and the ways to put statements in those loops.
struct StageCode {
  NestBuilder& builder;
  const Stage& stage;
  StageLoops layout;
  std::vector<Buffer> targets;  // for each result: its destination, or its write cache

  /// For each loop, whether a nest has it.
  using LoopSet = std::vector<bool>;

  [[nodiscard]] const std::vector<LoopInstance>& loops() const { return layout.loops; }
  [[nodiscard]] size_t position_of(LoopId id) const;
  /// Of the first loop that is a reduction's or a scan's, or that threads share out.
  [[nodiscard]] size_t start_of_reduction() const;
  [[nodiscard]] LoopSet all_loops() const;

  /// Binds the axes, and points a recurrence's reads of itself at the targets.
  [[nodiscard]] Exprs bind(Exprs values) const;
  /// A register tile may take values for points that are not real, as nothing writes them back.
  [[nodiscard]] Expr result_guard() const;
  [[nodiscard]] Exprs place_of(const Result& result) const;

  /// The variables of the reduction's loops, or of the others, that cooperating threads share out.
  [[nodiscard]] Exprs shared_loops(bool of_reduction, const LoopSet& kept) const;
  [[nodiscard]] Stmt share_out(const Stmt& body, const LoopSet& kept, const Exprs& reduced = {}) const;
  /// The loops from `first` up to `end` around `body`, without the trips on which `mask` is false throughout.
  Stmt wrap(size_t first, size_t end, Stmt body, const LoopSet& kept, const Expr& mask = boolean(true));
  /// Another nest of the loops from `first` on that are not a reduction's.
  Stmt repeat_spatial(size_t first, Stmt body, const LoopSet& kept);
};

/// Makes the statements that store a point's results.
using Finish = std::function<Stmt(const Substitution& totals)>;

/// reduction_nest.cpp: the reductions of a stage and of its companions, and then their results.
Stmt build_reductions(StageCode& code, const Finish& finish);
/// scan_nest.cpp: the loops from the scan's first on.
Stmt build_scan(StageCode& code, const Finish& finish);

}  // namespace lanewise::ir
