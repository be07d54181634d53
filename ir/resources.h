#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/machine.h"

// What a block takes of a processor. Recipes, passes, back ends and the report all estimate it here.
namespace lanewise::ir {

/// Whether elements of less than 32 bits share a register. They do in vectors and in matrix fragments.
enum class Packing : uint8_t { packed, one_to_a_register };

/// The 32-bit registers of one thread that the local ones among `buffers` take.
int64_t registers_of(std::span<const Buffer> buffers, Packing packing = Packing::packed);

/// The bytes of the shared tiles that `s` produces, each as often as its pipeline has buffers.
int64_t shared_tile_bytes(const Stmt& s);

struct BlockResources {
  int64_t threads = 1;
  std::optional<int64_t> registers;  // of each thread
  int64_t shared_bytes = 0;
};

/// How many such blocks one processor runs at once.
struct Occupancy {
  int64_t blocks = 0;
  std::string_view limit;  // "waves", "blocks", "registers" or "shared memory"
};
Occupancy occupancy_of(const BlockResources& block, const Machine& machine);
/// The limit that the registers alone set.
int64_t blocks_by_registers(const Machine& machine, int64_t threads, int64_t registers);

int64_t waves_in_block(const Machine& machine, int64_t threads);
int64_t wave_slots(const Machine& machine);

}  // namespace lanewise::ir
