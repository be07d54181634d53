#pragma once

#include <array>
#include <map>

#include "ir/plan/queries.h"

namespace lanewise::ir {

struct BoundLoop {
  Expr var;  // its extent is the loop's
  ThreadAxis axis;
  int persistent = 0;  // as in PlannedLoop
};

/// A tile that the nest fills.
struct Tile {
  Buffer buffer;
  Buffer origin;  // the stage's result, or the cache's copy
  Expr fresh;     // elements that each fill computes
  bool is_computed = false;
};

/// The loops of one launch, as the schedule wrote them. Global buffers have their tensors' shapes, and a read
/// outside them means zero. Every thread runs the whole body, with a bound loop's variable at its own
/// position, or at the last one if the block is longer than the loop.
struct Nest {
  Stmt body;
  std::array<int64_t, 3> block = {1, 1, 1};
  std::array<Expr, 3> thread_ids;
  std::vector<BoundLoop> bound;
  std::vector<Tile> tiles;
  std::vector<Buffer> workspace;  // accumulators too large for registers, and the totals of a scan's blocks
  std::map<LoopId, Expr> variables;
  /// Where blocks wait for each other: the place that counts those which have started. A block's number must
  /// be its place in that order, and the whole buffer must start as zeros.
  Expr ticket;
  Expr pass;  // if defined, the launch runs once for each value of this variable
};

/// The launch of `root`, with all that is attached in it. Throws Refusal.
Nest build_nest(const PlanIndex& plan, const Stage& root, int wave_size);

/// A launch of its own for `tensor[positions] = value`, with loops that no schedule has a handle to.
Stage fill_stage(const Buffer& tensor, const Exprs& positions, const Expr& value);
/// Those that start the tensors which `stage` scatters into.
std::vector<Stage> fills_before(const Stage& stage);

/// Every launch of a plan as text, with the guard of each read that may leave its tensor.
/// If `marked` is given, only the launch of that loop, with the loop marked.
std::string to_string(const Plan& plan, std::optional<LoopId> marked = {});

}  // namespace lanewise::ir
