#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/buffer.h"
#include "ir/expr.h"
#include "ir/reducer.h"
#include "ir/support/matrix.h"

namespace lanewise {

/// What a loop can be bound to. `lane` spans a wave, `warp` counts waves and `warpgroup` counts fours of
/// them.
enum class ThreadAxis : uint8_t {
  block_x,
  block_y,
  block_z,
  thread_x,
  thread_y,
  thread_z,
  lane,
  warp,
  warpgroup
};
using enum ThreadAxis;
constexpr bool is_block_axis(ThreadAxis axis) { return axis <= block_z; }
std::string_view name_of(ThreadAxis axis);

namespace ir {

struct StmtNode;
/// Immutable, and never null: `block({})` does nothing.
using Stmt = std::shared_ptr<const StmtNode>;
using Stmts = std::vector<Stmt>;

// The statements of a lowered launch. There, every buffer has one dimension; a vector access is contiguous,
// at most 16 bytes, a power of two and aligned to its size; local buffers have constant indices; vectors
// have 2, 4, 8 or 16 lanes and are never of index type; and every loop is serial.

struct Block {
  Stmts body;
};

enum class LoopKind : uint8_t { serial, unrolled, vectorized, bound, tensorized };

/// Runs `var` from 0 up to `extent`, which is evaluated once and may be negative.
struct For {
  Expr var;
  Expr extent;
  Stmt body;
  LoopKind kind = LoopKind::serial;
  ThreadAxis axis = block_x;  // when bound
  int buffers = 1;            // more than one: the tiles produced in the body are loaded ahead
  int trips_in_body = 1;      // of the schedule's loop, where a pass has unrolled that
  Expr first = 0;             // earlier trips do nothing, so lowering may skip them
};

struct If {
  Expr condition;
  Stmt then;
  Stmt otherwise;
};

/// Defines `var` for the rest of the enclosing Block.
struct Let {
  Expr var;
  Expr value;
};

/// Does nothing where the scalar `predicate` is false.
struct Store {
  Buffer buffer;
  Exprs indices;
  Expr value;
  Expr predicate = boolean(true);
};

/// Waits for the whole block, and orders its accesses to shared memory.
struct Barrier {
  int threads = 0;  // if not 0, only so many take part: the block's first
  bool whole_cluster = false;
  bool own_warpgroup = false;  // only the threads of each warpgroup wait for each other
};

enum class ShuffleMode : uint8_t { bitwise_xor, index, any_in_warpgroup };

/// Defines `var`, like Let, as the scalar `value` of another lane of the wave: lane ^ operand, or operand
/// modulo the wave size. A lane whose source is outside the wave keeps its own value. All of the wave's
/// threads run it together. `any_in_warpgroup` is a vote on a bool, which a whole warpgroup runs together.
struct Shuffle {
  Expr var;
  Expr value;
  ShuffleMode mode = ShuffleMode::bitwise_xor;
  Expr operand;
};

enum class AtomicOp : uint8_t { load, await, store, add, minimum, maximum };

/// A relaxed atomic access to one element, whose bits it takes as an integer of the type of `value`: 32 or 64
/// bits wide. `await` loads until it finds something other than zero. It does nothing where `predicate` is
/// false. If `var` is defined, it defines that, like Let, as what was there before, or else as zero.
struct Atomic {
  Buffer buffer;
  Exprs indices;
  Expr value;
  Expr predicate = boolean(true);
  AtomicOp op = AtomicOp::add;
  Expr var;
};

/// cp.async: starts a copy of 4, 8 or 16 bytes to shared memory. `source` is a global Load, so where its
/// predicate is false zeros arrive. The bytes are undefined until this thread's AsyncWait.
struct AsyncCopy {
  Buffer buffer;
  Exprs indices;
  Expr source;
  Expr predicate = boolean(true);
};
/// Closes a group: this thread's AsyncCopies since the last commit.
struct AsyncCommit {};
/// Waits until only the newest `pending` groups of this thread are unfinished.
struct AsyncWait {
  int pending = 0;
};

/// Asks the instruction scheduler to move nothing across this point. It has no other meaning.
struct ScheduleFence {};

/// Prints one line: `text` as it stands, then each scalar after a space.
struct Print {
  std::string text;
  Exprs values;
};

// Matrix units and TMA. Here a Load names a place: a 32-bit word of registers, or the start of
// something in memory. A cluster only saves traffic, so a block that ignores it gets the same results.

/// One matrix instruction, run by all the threads of its scope. Each list is a thread's fragment, or else the
/// operand's first element in a shared tile.
struct MatrixMultiply {
  std::shared_ptr<const MatrixInstruction> instruction;
  Exprs accumulator, a, b;
  bool a_transposed = false, b_transposed = false;  // k runs across the tile's rows, not along them
  bool starts_from_zero = false;                    // so the accumulator need not be read
};

/// wgmma.fence, commit_group and wait_group, which bracket asynchronous MatrixMultiplies. Their accumulators
/// mean nothing, and their tiles must not change, until a wait leaves their group finished.
struct WgmmaSync {
  enum class Step : uint8_t { fence, commit, wait };
  Step step = Step::fence;
  int pending = 0;  // the newest groups, which a wait leaves running
  Exprs registers;  // those that a fence hands over, or a wait hands back
};

/// ldmatrix: loads an 8 x 8 matrix of 16-bit elements for each of `registers`. Lane 8 * q + r names row r of
/// matrix q, 16 bytes of shared memory. Lane 4 * r + w gets word w of that row, or of that column if
/// `transposed`.
struct Ldmatrix {
  Exprs registers;
  Expr row;
  bool transposed = false;
};

/// An mbarrier: 8 bytes of shared memory, which goes through phases 0, 1, 0, ...
struct Mbarrier {
  using Action = MbarrierAction;
  Action action = Action::init;
  Expr place;
  Expr value;
  bool whole_cluster = false;  // each arrival counts, and is needed, in every block of the cluster
  bool follows_reads = false;  // it frees a tile that this thread has read by itself
};

/// One thread starts a TMA copy of a box between a tensor and consecutive rows of one panel. Outside the
/// tensor, it reads zeros and writes nothing.
struct TmaCopy {
  Expr tile, tensor;
  Exprs origin, shape, strides;  // of the tensor, in elements; the last stride is 1
  std::vector<int64_t> box;
  bool is_store = false;
  Expr mbarrier;    // counts the bytes of a load, from the pipeliner on
  int issuer = -1;  // or the block of a cluster that multicasts it to all of them
};
/// Waits until this thread's TmaCopies have read `tile`, to store it.
struct TmaStoreWait {
  Expr tile;
};

/// setmaxnreg: changes how many registers each thread of a warpgroup has. It has no other meaning.
struct SetMaxRegisters {
  int count = 0;
  int at_launch = 0;
};

// Tile-level statements, which lowering expands.

/// Fills the tiles `buffers`; the statements that follow it in its Block read them.
struct Produce {
  std::vector<Buffer> buffers;
  Stmt body;
  bool overlaps = false;  // its product may run while its readers finish the trip before
};

/// Does `element` once for each point of `coordinates`, shared out among the threads of the block. The
/// store's predicate is the valid extent, and loads outside their tensors fill with zero.
struct Copy {
  Exprs coordinates;  // variables with constant extents, slowest first
  Store element;
};

/// Runs `body` for each point of its coordinates, shared out among the threads of a wave or a warpgroup as
/// suits the distributed tiles that it uses. Along `reduced`, each thread adds to totals of its own, until an
/// AllReduce with no axes, in a later TileLoop, combines them.
struct TileLoop {
  Exprs parallel, reduced;  // variables with constant extents
  Stmt body;
  Scope scope = Scope::wave;
};

/// accumulator[..., m, n] += a[p] * b[p] for each p, over all of m, n and k. The operands are in terms of
/// m and k, and of n and k. The accumulator is a tile that is distributed over `scope`.
struct Mma {
  Expr m, n, k;
  Expr accumulator;
  Exprs a, b;
  Scope scope = Scope::wave;
  /// Where terms count, in terms of k and of m or n. That side's operand is zero elsewhere; the other is not.
  Expr mask = boolean(true);
  bool starts_from_zero = false;
  bool may_round = false;  // f32 factors, to tf32
};

/// Combines a tuple across the threads that differ only along `axes`, and leaves the result with each of
/// them. With `prefixes` it keeps the threads' order along its one axis, and also gives each the combination
/// of those before it.
struct AllReduce {
  ReducerRef reducer;
  Exprs registers;  // a Load of a local buffer for each member of the tuple
  std::vector<ThreadAxis> axes;
  int lane_bits = 0;  // and across the lanes whose numbers differ only in these bits
  Exprs prefixes;
};

using StmtVariant =
    std::variant<Block, For, If, Let, Store, Barrier, Shuffle, Atomic, AsyncCopy, AsyncCommit, AsyncWait,
                 ScheduleFence, Print, MatrixMultiply, WgmmaSync, Ldmatrix, Mbarrier, TmaCopy, TmaStoreWait,
                 SetMaxRegisters, Produce, Copy, TileLoop, Mma, AllReduce>;
struct StmtNode {
  StmtVariant value;
};

/// The variable that `s` defines for the rest of its Block, if any.
Expr defined_by(const Stmt& s);
/// The parallel ones, then the reduced ones.
Exprs coordinates_of(const TileLoop& loop);

Stmt make(StmtVariant statement);
/// Splices nested Blocks in, and returns a lone statement as itself.
Stmt block(const Stmts& body);
/// Folds a constant condition.
Stmt branch(const Expr& condition, const Stmt& then, const Stmt& otherwise = block({}));
/// The statements of a Block, or else `s` alone.
Stmts statements(const Stmt& s);
bool is_empty(const Stmt& s);

template <class Kind>
const Kind* as(const Stmt& s) {
  return std::get_if<Kind>(&s->value);
}

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Calls the one of `cases` that takes the statement's kind.
template <class... Cases>
decltype(auto) match(const Stmt& s, Cases&&... cases) {
  return std::visit(Overloaded{std::forward<Cases>(cases)...}, s->value);
}

}  // namespace ir
}  // namespace lanewise
