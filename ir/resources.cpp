#include "ir/resources.h"

#include <algorithm>

#include "ir/visit.h"

namespace lanewise::ir {
namespace {

constexpr int register_bytes = 4;

int64_t tile_bytes(const Stmt& s, int buffers) {
  int64_t bytes = 0;
  if (const auto* produce = as<Produce>(s)) {
    for (const Buffer& tile : produce->buffers) bytes += tile->space == shared ? bytes_of(tile) * buffers : 0;
  }
  const int inside = as<For>(s) != nullptr ? as<For>(s)->buffers : as<Block>(s) != nullptr ? buffers : 1;
  for (const Stmt& child : children_of(s)) bytes += tile_bytes(child, inside);
  return bytes;
}

}  // namespace

int64_t registers_of(std::span<const Buffer> buffers, Packing packing) {
  int64_t registers = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer->space != local) continue;
    const int element = std::max(size_of(buffer->dtype), packing == Packing::packed ? 1 : register_bytes);
    registers += ceil_div(buffer->layout.size->range.high * element, int64_t{register_bytes});
  }
  return registers;
}

int64_t shared_tile_bytes(const Stmt& s) { return tile_bytes(s, 1); }

int64_t waves_in_block(const Machine& machine, int64_t threads) {
  return ceil_div(threads, int64_t{machine.wave_size});
}

int64_t wave_slots(const Machine& machine) {
  return int64_t{machine.schedulers} * machine.waves_per_scheduler;
}

int64_t blocks_by_registers(const Machine& machine, int64_t threads, int64_t registers) {
  const int64_t held = round_up(std::max<int64_t>(registers, 1), machine.register_granule);
  return machine.registers_per_scheduler / held * machine.schedulers / waves_in_block(machine, threads);
}

Occupancy occupancy_of(const BlockResources& block, const Machine& machine) {
  const int64_t waves = waves_in_block(machine, block.threads);
  Occupancy occupancy = {wave_slots(machine) / waves, "waves"};
  const auto limit = [&](std::string_view name, int64_t most) {
    if (most < occupancy.blocks) occupancy = {most, name};
  };
  if (waves > 1 || machine.lone_waves_count_as_blocks) limit("blocks", machine.blocks_per_processor);
  if (block.registers) limit("registers", blocks_by_registers(machine, block.threads, *block.registers));
  if (const int64_t bytes = block.shared_bytes + machine.shared_reserved_per_block; bytes > 0)
    limit("shared memory", machine.shared_per_processor / round_up(bytes, machine.shared_granule));
  return occupancy;
}

}  // namespace lanewise::ir
