#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/definition.h"
#include "ir/program.h"

// A schedule as data: what each stage computes and what was asked of its loops. Extents and regions are left
// open until nest.h turns a plan into loops, so the order of independent steps does not matter.
namespace lanewise::ir {

/// Unique within a plan, and never reused.
using LoopId = int;

/// Computes are pure, so this alone decides which rewrites are legal.
enum class AxisKind : uint8_t { parallel, reduction, ordered };

struct Axis {
  Expr var;
  Expr extent;  // a reduction axis's may use earlier axes
  AxisKind kind = AxisKind::parallel;
  LoopId loop = 0;
};

struct PlannedLoop {
  LoopId id = 0;
  std::string name;
  AxisKind axis_kind = AxisKind::parallel;
  LoopKind kind = LoopKind::serial;
  ThreadAxis axis = block_x;  // when bound
  int buffers = 1;
  bool reversed = false;
  int persistent = 0;  // if not 0, resident blocks take its iterations in turn, in clusters of this many
};

inline constexpr int64_t inferred_factor = -1;

struct Split {
  LoopId whole = 0;
  std::vector<LoopId> parts;
  std::vector<int64_t> factors;  // at most one is inferred_factor
};
struct Fuse {
  std::vector<LoopId> parts;
  LoopId whole = 0;
};

/// buffer[indices] = value, for each point of the stage's parallel and ordered axes.
struct Result {
  Buffer buffer;
  Exprs indices;                   // those axes, in some order; a companion's result may lack some
  Expr value;                      // may use the `totals` of the stage, of its companions and of its scan
  std::optional<Scatter> scatter;  // then the indices may be anything
};

/// A place in a loop's body, and the memory of a tile that is kept there.
struct Attachment {
  LoopId at = 0;
  std::optional<Space> space;  // if open: local inside all thread loops, and shared otherwise
  bool slide = false;
};

/// When a running maximum grows, `total` is multiplied by `factor`.
struct Rescaling {
  Expr total, factor;
};

/// A reduction that runs in the loops of another stage, along the same reduction axes.
struct Companion {
  std::string name;
  Exprs axes;  // those of the stage's spatial variables that it has
  ReducerRef reducer;
  Exprs terms, totals;
  Attachment attachment;  // it shares the loops down to there, and has its own copies of the rest
  // A running maximum, or minimum. Other terms use its total so far, and the factors also the one before.
  Expr previous;
  std::vector<Rescaling> rescalings;

  [[nodiscard]] bool is_running() const { return !rescalings.empty(); }
};

/// At each point, `totals` combine the terms up to it along the stage's ordered axis.
struct Scan {
  ReducerRef reducer;
  Exprs terms, totals;
  bool blocks_wait = true;  // for the totals of earlier ones. If not, a launch before finds those
};

struct Stage {
  std::string name;
  std::vector<Axis> axes;        // the tensor's dimensions, then the reduction's
  bool reversed = false;         // the ordered axis counts down
  bool launch_per_step = false;  // the recurrence reads other threads' results

  // The reduction that can be scheduled. Any other stays a Reduce node, and runs serially.
  ReducerRef reducer;
  Exprs terms;   // the tuple that each point of the reduction axes adds
  Exprs totals;  // variables for the reduced tuple
  std::vector<Companion> companions;
  Expr may_count = boolean(true);  // holds wherever a term counts, and only serves to bound loops
  std::optional<Scan> scan;
  std::vector<Result> results;

  std::vector<std::variant<Split, Fuse>> rewrites;
  std::vector<PlannedLoop> loops;        // outermost first
  std::optional<Attachment> attachment;  // if none, the stage is its own launch
  std::optional<Attachment>
      write_cache;  // results are kept in a tile, and are stored at the end of that body
  Precision precision = Precision::exact;  // of its tensorized loop
  /// Once lowering has split its f32 factors into three bf16: the tensors whose pieces are stored.
  std::optional<std::unordered_map<Buffer, std::vector<Buffer>>> pieces;
  bool overlaps = false;   // as in Produce
  bool is_stored = false;  // whole, so that its caches copy it rather than evaluate its formula
  bool touched = false;    // by a schedule step, so no recipe may change it
};

/// A copy of the part of `source` that is read under a loop.
struct Cache {
  Buffer copy;    // names the cache; the tile's shape is inferred
  Buffer source;  // a tensor, never another cache
  Attachment attachment;
  std::vector<int> order;  // the tensor's dimensions as the tile stores them; empty for the same order
  bool must_copy = false;  // even if the tensor is a formula that could be evaluated into the tile
};

struct Plan {
  Signature signature;
  std::vector<Binding> bindings;  // for each argument, its buffer in the tensor's own shape, or its variable
  std::vector<Stage> stages;      // producers first
  std::vector<Cache> caches;
  /// Each before those inside it. Its stages are those after its states, up to the last of its nexts.
  std::vector<Repetition> repetitions;
  std::unordered_map<Expr, int64_t> typical_sizes;  // what recipes take run-time sizes to be
};

}  // namespace lanewise::ir
