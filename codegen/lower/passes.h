#pragma once

#include <unordered_map>

#include "ir/machine.h"
#include "ir/nest/nest.h"
#include "ir/program.h"

// The passes of lower(), in the order in which it runs them. Each is in the file of its name, or shares one
// with its companion.
namespace lanewise::codegen {

// On the whole plan.

/// How a variant sees the run-time sizes: each is a multiple of a variable about which more is known.
struct SizeFacts {
  ir::Substitution specialised;  // from the signature's sizes
  ir::Substitution original;     // back to them
  ir::Expr condition;            // under which this is true
};
SizeFacts size_facts(const ir::Plan& plan, const ir::Assumptions& assumptions);
ir::Plan specialise_sizes(ir::Plan plan, const SizeFacts& facts);

/// Copies an input aside first, where its in-place output would overwrite elements that are still needed.
ir::Plan protect_in_place_inputs(ir::Plan plan);

/// Gives tensorized stages the operands that their instructions take, made by launches before them: f32 split
/// into bf16, and rows aligned for TMA where that pays.
ir::Plan repack_operands(ir::Plan plan, const Machine& machine, const ir::Assumptions& assumptions);

// On one launch.

/// A tensor or a tile, as a flat buffer and the map into it.
struct Storage {
  ir::Buffer flat;
  ir::Layout layout;
};
using StorageMap = std::unordered_map<ir::Buffer, Storage>;

/// The attached stages that may evaluate more elements than their tensors have.
std::vector<ir::Recomputation> count_recomputation(const ir::Nest& nest);

/// Turns each Mma into the machine's instructions, and spreads its accumulator over their fragments.
ir::Stmt expand_matrix_statements(const ir::Nest& nest, const Machine& machine);

/// Where shared memory is short, sends the gathered results of matrix instructions through a narrower tile,
/// some columns at a time.
ir::Stmt gather_in_parts(const ir::Stmt& body, const Machine& machine);

/// If a loop is persistent, has as many blocks as run at once walk the grid.
void make_persistent(ir::Nest& nest, const Machine& machine, bool launch_per_step);

/// A warpgroup that only fills rings. The passes between these two see the block without it.
struct ProducerWarpgroup {
  ir::Expr id;  // the block's z, once it is there
  int cluster = 1;
};
/// Has TMA carry a pipeline of warpgroup instructions, if it can. Adds its rings to `rings`.
std::optional<ProducerWarpgroup> use_tma(ir::Nest& nest, const StorageMap& storage, const Machine& machine,
                                         std::vector<ir::Buffer>& rings);
void add_producer(ir::Launch& launch, const ProducerWarpgroup& producer);

/// Turns indices of tensors into offsets, and predicates each read that may fall outside its tensor.
ir::Stmt flatten_globals(const ir::Stmt& body, const StorageMap& storage);

/// Replaces bound loops by ids, and fits the grid to the machine. Returns a condition on the sizes.
ir::Expr map_to_grid(ir::Launch& launch, const ir::Nest& nest, const Machine& machine, bool narrow_index);

/// Gives each Copy its thread map and vector width.
void expand_tile_statements(ir::Launch& launch);

/// Marks the loops that index registers as unrolled, and lifts the masks of reductions out of them.
ir::Stmt prepare_register_loops(const ir::Stmt& body);

/// Adds zero to each sum on its way to a vector store. NVIDIA's assembler otherwise pins the sums to the
/// store's aligned registers, in the same banks as the vectors that they are multiplied with.
ir::Stmt free_accumulators(const ir::Stmt& body, const Machine& machine);

/// Loads the tiles of pipelined loops ahead. Adds their shared rings, whose barriers it places, to `rings`.
ir::Stmt pipeline(const ir::Stmt& body, const Machine& machine, std::vector<ir::Buffer>& rings);

/// Expands unrolled loops, and turns vectorized ones into vector arithmetic between scalar accesses.
ir::Stmt unroll(const ir::Stmt& body, const Machine& machine);

/// Where a recurrence reads what it has just stored, takes the value from a register. Its stores can then
/// join.
ir::Stmt forward_stores(const ir::Stmt& body, const ir::Nest& nest, const std::vector<ir::Buffer>& rings);

/// Turns each AllReduce into shuffles and exchanges through shared memory.
ir::Stmt expand_all_reduce(const ir::Launch& launch, const Machine& machine);

/// Picks a layout for each shared tile by the bank model, and one for each register tile.
StorageMap choose_layouts(const ir::Launch& launch, const Machine& machine);

/// Says why the accesses of vectorized loops come out narrower than the loops. Takes the body before
/// `unroll`.
std::vector<ir::Narrowing> explain_narrowing(const ir::Stmt& rolled, const StorageMap& tiles);

/// Turns indices of tiles into offsets.
ir::Stmt flatten_tiles(const ir::Stmt& body, const StorageMap& tiles);

/// Joins the neighbouring accesses of straight-line code into aligned vectors.
ir::Stmt combine_accesses(const ir::Stmt& body);

/// Divides a vector by one value through its reciprocal, with the same result in a third of the instructions.
ir::Stmt share_divisors(const ir::Stmt& body);

/// Separates each write to shared memory from the reads around it. Leaves `rings` alone.
ir::Stmt insert_barriers(const ir::Stmt& body, const std::vector<ir::Buffer>& rings);

/// A bound on every index and partial sum in `body`, in terms of sizes; nothing if 32 bits can never do.
std::optional<ir::Expr> index_magnitude(const ir::Stmt& body);

}  // namespace lanewise::codegen
