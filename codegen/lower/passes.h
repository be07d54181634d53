#pragma once

#include <unordered_map>

#include "ir/machine.h"
#include "ir/nest/nest.h"
#include "ir/program.h"

// The passes, in the order in which pass_table.cpp runs them. Each is in the file of its name, or shares one
// with its companion. An example shows the code before a pass, then `=>`, then the code after it.
namespace lanewise::codegen {

// On the whole plan, mostly in plan/.

/// How a variant sees the run-time sizes: each is a multiple of a variable about which more is known.
struct SizeFacts {
  ir::Substitution specialised;  // from the signature's sizes
  ir::Substitution original;     // back to them
  ir::Expr condition;            // under which this is true
};
SizeFacts size_facts(const ir::Plan& plan, const ir::Assumptions& assumptions);
///     A: f32[m, n]  =>  A: f32[m, 4 * n4]
ir::Plan specialise_sizes(ir::Plan plan, const SizeFacts& facts);

/// Copies an input aside first, where its in-place output would overwrite elements that are still needed.
///     B[i, j] = A[j, i]  =>  A_saved[i, j] = A[i, j]; B[i, j] = A_saved[j, i]
ir::Plan protect_in_place_inputs(ir::Plan plan);

/// Where a block has no promise of progress, has a scan's blocks meet between launches instead of waiting.
ir::Plan forbid_waiting_blocks(ir::Plan plan, const Machine& machine);

/// Gives tensorized stages the operands that their instructions take, made by launches before them: f32 split
/// into bf16 or rounded to tf32, and rows aligned for TMA where that pays.
///     C += A[i, k] * B[k, j]  =>  A_aligned[i, k] = A[i, k]; C += A_aligned[i, k] * B[k, j]
ir::Plan repack_operands(ir::Plan plan, const Machine& machine, const ir::Assumptions& assumptions);

/// The last bits of scores that matrix instructions have summed depend on the schedule anyway. So what turns
/// them into weights may err by as much: their scales are rounded into one, and exp is the hardware's, as are
/// the exp2 and the division that a soft cap's tanh becomes.
///     S[i, j] * 0.125 / 50 + B[i, j]  =>  fma(S[i, j], 0.0025, B[i, j])
ir::Plan shorten_score_functions(ir::Plan plan);

/// Where a mask compares data along a tiled reduction, has a launch before it find the terms of each tile
/// that the mask may let through, from the least and the greatest value of the tile's rows.
///     O += .. if doc[i] == doc[j]  =>  first[i / 128], last[i / 128] = ..; O += .., for j from first to last
ir::Plan bound_data_masks(ir::Plan plan);

// On one launch.

/// A tensor or a tile, as a flat buffer and the map into it.
struct Storage {
  ir::Buffer flat;
  ir::Layout layout;
};
using StorageMap = std::unordered_map<ir::Buffer, Storage>;

/// Changes nothing. Lists the attached stages that may evaluate more elements than their tensors have.
std::vector<ir::Recomputation> count_recomputation(const ir::Nest& nest);

/// Changes nothing. Says why sums of products in the launch of `root` miss the matrix units.
std::vector<ir::FallBack> explain_matrix_units(const ir::PlanIndex& plan, const ir::Stage& root,
                                               const Machine& machine);

/// Changes nothing. Finds a mask that is written into the scores of fused reductions, and so skips no tile.
std::vector<ir::FallBack> explain_unskipped_tiles(const ir::PlanIndex& plan, const ir::Stage& root);

/// Starts each loop at its first trip that is not wholly masked, unless it indexes registers.
///     for k in range(n), masked before a: f(k)  =>  for k in range(n - a): f(a + k)
ir::Stmt skip_masked_trips(const ir::Stmt& body);

/// Matrix instructions read a shared tile as it is. So where the last terms of a ragged reduction do not
/// count, zeroes them there.
///     C += select(k < n, A[m, k], 0) * ..  =>  if n < 64: A[:, n:] = 0; C += A[m, k] * ..
ir::Stmt clear_masked_rows(const ir::Stmt& body, const ir::Nest& nest);

/// Gives the TileLoops that test a mask a second version, for tiles on which it holds throughout.
///     for i, j: s = select(j <= i, x, -inf)  =>  if last j <= first i: for i, j: s = x  else: ..
ir::Stmt drop_needless_masks(const ir::Stmt& body, const ir::Nest& nest);

/// Keeps a NaN in the masked terms of a product from reaching its sums.
///     if k <= m: C += A[m, k] * B[n, k]  =>  if partly masked and B is not finite: term by term  else: C +=
///     A * B
ir::Stmt guard_masked_products(const ir::Stmt& body, const ir::Nest& nest, const Machine& machine);

/// Where the scores of a product meet a vector from global memory, loads that before the product starts.
///     S = A * B; for i, j: f(S[i, j], bias[j])  =>  for j: v[j] = bias[j]; S = A * B; for i, j: f(S[i, j],
///     v[j])
ir::Stmt load_vectors_ahead(const ir::Stmt& body);

/// Turns each Mma into the machine's instructions, gives each thread its part of each TileLoop, and keeps
/// distributed tiles in registers. One whose readers cannot reach it by shuffles goes through shared memory.
///     for m, n, k in tensorized_wave(16, 8, 16): C[m, n] += A[m, k] * B[n, k]
///     =>  a = ldmatrix(A[..]); b = ldmatrix(B[..]); C[0:4] += mma.sync(a, b)
ir::Stmt expand_matrix_statements(ir::Stmt body, const ir::Nest& nest, const Machine& machine,
                                  std::vector<ir::FallBack>& fall_backs);

/// Where shared memory is short, sends the results of matrix instructions out through a narrower tile.
///     tile[:, 0:256] = sums; C[..] = tile  =>  for each half: subtile[:, 0:128] = sums; C[..] = subtile
ir::Stmt subtile_epilogue(const ir::Stmt& body, const Machine& machine);

/// If a loop is persistent, has as many blocks as run at once walk the grid.
///     for tile in block_x(1000): f(tile)  =>  for trip in range(..): f(block + 132 * trip)
ir::Stmt make_persistent(const ir::Stmt& body, ir::Nest& nest, const Machine& machine, bool launch_per_step);

/// The warpgroup that warp specialisation adds to a block. It only starts TMA's copies.
struct ProducerWarpgroup {
  ir::Expr id;  // the block's z, once it is there
  int cluster = 1;
};
/// In a launch with wgmma, or with a lone wave that multiplies matrices, gives TMA each Copy that it can do.
/// There is a producer if a pipeline has one of them. Adds the tiles of results that it places the barriers
/// for to `rings`.
///     for r, c in whole_block(64, 64): tile[r, c] = A[i + r, k + c]  =>  tile = async tma_box(A, origin=[i,
///     k])
std::optional<ProducerWarpgroup> use_tma(ir::Launch& launch, const ir::Nest& nest, const StorageMap& tensors,
                                         const Machine& machine, std::vector<ir::Buffer>& rings);

/// Notes the tensors whose long rows are not whole vectors. A recipe asks for no wider ones than every row
/// can take, so no loop shows that loss.
std::vector<ir::Narrowing> explain_odd_rows(const ir::Stmt& body);

/// Turns indices of tensors into offsets, and predicates each read that may fall outside its tensor.
///     A[i, k]  =>  A[100 * i + k] if k < 100
ir::Stmt flatten_globals(const ir::Stmt& body, const StorageMap& storage);

/// Replaces bound loops by ids, and fits the grid to the machine. Returns a condition on the sizes.
///     for i in thread_x(64): f(i)  =>  f(thread_x)
ir::Expr map_to_grid(ir::Launch& launch, const ir::Nest& nest, const Machine& machine, bool narrow_index);

/// Numbers the blocks of a launch in which they wait for each other by the order in which they start. None
/// then waits for one that is not running, whatever else is on the device.
///     f(block_x)  =>  if thread_x == 0: n = atomic_add(ticket, 1); barrier(); f(n)
void take_tickets(ir::Launch& launch, const ir::Nest& nest, const StorageMap& tensors);

/// Gives each Copy its thread map and vector width.
///     for c in whole_block(1024): tile[c] = A[c]
///     =>  for lane in vectorized(4): tile[4 * thread_x + lane] = A[4 * thread_x + lane]
void expand_copies(ir::Launch& launch);

/// Marks the loops that index registers as unrolled, and lifts the masks of reductions out of them.
///     for j in range(8): if k < n: sum[j] += ..  =>  if k < n: for j in unrolled(8): sum[j] += ..
ir::Stmt prepare_register_loops(const ir::Stmt& body);

/// Adds zero to each sum on its way to a vector store. ptxas otherwise pins the sums to the store's aligned
/// registers, in the same banks as the vectors that they are multiplied with.
///     C[j] = sum[j]  =>  C[j] = sum[j] + 0
ir::Stmt free_accumulators(const ir::Stmt& body, const Machine& machine);

/// Loads the tiles of pipelined loops ahead. Adds their shared rings, whose barriers it places, to `rings`.
///     for k: fill(tile, k); use(tile)
///     =>  fill(ring[0], 0); for k: fill(ring[(k + 1) % 2], k + 1); use(ring[k % 2]); barrier()
/// or, by TMA:
///     =>  if producer: for k: wait(free); fill(slot)  else: for k: wait(full); use(slot); arrive(free)
void pipeline(ir::Launch& launch, const std::optional<ProducerWarpgroup>& producer, const Machine& machine,
              std::vector<ir::Buffer>& rings);

/// Reads the data that gives positions, such as a length, once before the loops in which it cannot change.
/// LLVM does not, past the instructions of a producer and its consumers.
///     for k: f(start[b] + k)  =>  s = start[b]; for k: f(s + k)
ir::Stmt hoist_fixed_loads(const ir::Stmt& body);

/// Expands unrolled loops, and turns vectorized ones into vector arithmetic between scalar accesses.
///     for j in vectorized(2): B[j] = 2 * A[j]  =>  v = 2 * (A[0], A[1]); B[0] = v[0]; B[1] = v[1]
ir::Stmt unroll(const ir::Stmt& body, const Machine& machine);

/// Where a recurrence reads what it has just stored, takes the value from a register. Its stores can then
/// join.
///     x[0] = f(); x[1] = g(x[0])  =>  v = f(); x[0] = v; x[1] = g(v)
ir::Stmt forward_stores(const ir::Stmt& body, const ir::Nest& nest, const std::vector<ir::Buffer>& rings);

/// Turns each AllReduce into shuffles and exchanges through shared memory.
///     sum(s) across thread_x  =>  s += shuffle_xor(s, 16); s += shuffle_xor(s, 8); ..
ir::Stmt expand_all_reduce(const ir::Launch& launch, const Machine& machine);

/// Changes nothing. Picks a layout for each shared tile by the bank model, and one for each register tile.
StorageMap choose_layouts(const ir::Launch& launch, const Machine& machine);

/// Changes nothing. Says why the accesses of vectorized loops come out narrower than the loops. Takes the
/// body as it was before `unroll`.
std::vector<ir::Narrowing> explain_narrowing(const ir::Stmt& rolled, const StorageMap& tiles);

/// Turns indices of tiles into offsets.
///     tile[i, j]  =>  tile[33 * i + j]
ir::Stmt flatten_tiles(const ir::Stmt& body, const StorageMap& tiles);

/// Joins the neighbouring accesses of straight-line code into aligned vectors.
///     B[4 * t] = v[0]; ..; B[4 * t + 3] = v[3]  =>  B[4 * t : +4] = v
ir::Stmt combine_accesses(const ir::Stmt& body);

/// Divides a vector by one value through its reciprocal, with the same result in a third of the instructions.
///     v / d  =>  r = 1 / d; q = v * r; fma(fma(-q, d, v), r, q), where d is in range
ir::Stmt share_divisors(const ir::Stmt& body);

/// Lets shared tiles that are never live together have the same bytes, if the launch fits only so, or more of
/// its blocks then do. That costs barriers.
///     A at 0, B at 32768  =>  A at 0, B at 0
void overlap_tiles(ir::Launch& launch, const Machine& machine);

/// Separates each write to shared memory from the reads around it. The pipeliner has done so for `rings`.
///     tile[t] = x; y = tile[31 - t]  =>  tile[t] = x; barrier(); y = tile[31 - t]
ir::Stmt insert_barriers(const ir::Launch& launch, const std::vector<ir::Buffer>& rings);

/// Spreads the exchanges of a wide block (ir/support/wide_block.h) over the shared memory of its cluster.
///     shared s: f32[64]  =>  shared s: f32[64], of which each block holds 8; ..; barrier()
ir::Stmt split_wide_block(const ir::Launch& launch);

/// Makes the block one warpgroup longer, and keeps that one out of the others' barriers.
///     barrier()  =>  barrier(threads=256)
void add_producer(ir::Launch& launch, const ProducerWarpgroup& producer);

/// Changes nothing. A bound on every index and partial sum in `body`, in terms of sizes, or nothing if 32
/// bits can never do.
std::optional<ir::Expr> index_magnitude(const ir::Stmt& body);

/// Where the cost table asks for it, gives the last trips of a fenced loop over a ring of two buffers a loop
/// of their own. The rest then loads ahead without a branch and, two trips at a time, from constant
/// addresses.
///     for k in range(64): f(k)  =>  for r in range(31): f(2 * r); f(2 * r + 1); for k in range(2): f(62 + k)
ir::Stmt unroll_rings(const ir::Stmt& body, const Machine& machine);

}  // namespace lanewise::codegen
