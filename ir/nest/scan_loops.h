#pragma once

#include "ir/nest/stage_code.h"

namespace lanewise::ir {

/// The loops of a scan. Those from `tile` on keep their terms in registers. Any before it carry a total from
/// trip to trip, or else the one before it is bound to blocks.
struct ScanLoops {
  explicit ScanLoops(StageCode& stage_code);

  StageCode& code;
  const Reducer& reducer = *code.stage.scan->reducer;
  size_t first = code.start_of_reduction(), tile = code.loops().size(), end = tile;
  std::vector<size_t> levels;  // the scan's own loops in the tile, innermost first

  [[nodiscard]] const LoopInstance& loop(size_t n) const { return code.loops()[n]; }
  [[nodiscard]] bool is_parallel(size_t n) const { return loop(n).planned.axis_kind == AxisKind::parallel; }
  [[nodiscard]] bool spans_blocks() const;
  /// Of the thread that runs a bound loop. A spare one's is past the loop's end.
  [[nodiscard]] const Expr& thread_id(size_t n) const;

  /// Registers for each point of the parallel loops from `from` on, and of the tile's own before `before`.
  [[nodiscard]] Exprs registers(const Exprs& like, const std::string& name, size_t from, size_t before) const;
  /// A tuple of them, in the tile.
  [[nodiscard]] Exprs tuple(const std::string& name, size_t before) const;
  /// `body` at each of the same points.
  [[nodiscard]] Stmt for_each(size_t from, size_t before, const Stmt& body) const;
  [[nodiscard]] Stmt for_each(size_t before, const Stmt& body) const { return for_each(tile, before, body); }
  /// Combines `totals` across the threads of a bound loop, in order. Returns what came before each thread.
  Exprs across_threads(size_t level, size_t before, const Exprs& totals, Stmts& statements) const;
};

/// look_back.cpp: a tile of a scan that spans blocks. `sum_up` leaves the tile's own total in `totals`, and
/// `finish` needs that of all earlier blocks in `carry`.
Stmt with_look_back(const ScanLoops& loops, const Stmt& sum_up, const Exprs& totals, const Exprs& carry,
                    const Stmt& finish);

}  // namespace lanewise::ir
