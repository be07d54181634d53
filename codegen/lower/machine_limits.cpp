#include "codegen/lower/machine_limits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/analysis/queries.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/wide_block.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

bool can_run_wide(const Nest& nest, const Machine& machine) {
  const auto [x, y, z] = nest.block;
  const auto is_shared = [](const Buffer& buffer) { return buffer->space == shared; };
  return machine.has_tma && y == 1 && z == 1 && x > wide_block::longest_block &&
         x <= wide_block::cluster_size * wide_block::longest_block && x % wide_block::granule == 0 &&
         std::ranges::all_of(nest.bound, [](const BoundLoop& loop) { return loop.persistent == 0; }) &&
         std::ranges::none_of(buffers_in(nest.body), is_shared);
}

}  // namespace

void check_block(const Nest& nest, const Machine& machine) {
  std::vector<std::string> steps;
  for (const auto& [var, axis, persistent] : nest.bound) {
    std::string step = fmt::format("bind_thread({}, {})", var->var->name, name_of(axis));
    if (!is_block_axis(axis) && std::ranges::count(steps, step) == 0) steps.push_back(std::move(step));
  }
  const auto [x, y, z] = nest.block;
  const auto [most_x, most_y, most_z] = machine.max_block;
  if (x <= most_x && y <= most_y && z <= most_z && x * y * z <= machine.max_threads) return;
  if (can_run_wide(nest, machine)) return;
  throw BuildError(fmt::format(
      "{} would make a block of {} x {} x {} threads, but {} allows {} in all, and {} x {} x {}; "
      "split those loops",
      fmt::join(steps, " and "), x, y, z, machine.name, machine.max_threads, most_x, most_y, most_z));
}

void check_shared_memory(const Launch& launch, const StorageMap& tiles, const std::vector<Buffer>& rings,
                         const Machine& machine) {
  const int64_t bytes = shared_bytes(launch);
  if (bytes <= machine.max_shared_bytes) return;
  std::string list;
  for (const Buffer& flat : buffers_in(launch, shared)) {
    const Buffer& tile =
        std::ranges::find(tiles, flat, [](const auto& entry) { return entry.second.flat; })->first;
    const bool is_ring = std::ranges::count(rings, flat) > 0;
    list += fmt::format("\n  {}: {} bytes, {}{}{}", flat->name, bytes_of(flat),
                        is_ring ? fmt::format("{} pipeline buffers of ", to_string(tile->shape[0])) : "",
                        name_of(flat->dtype), to_string(std::span(tile->shape).subspan(is_ring ? 1 : 0)));
  }
  throw BuildError(
      fmt::format("a block needs {} bytes of shared memory, but {} allows {}. Use smaller tiles or fewer "
                  "pipeline buffers, or attach further in:{}",
                  bytes, machine.name, machine.max_shared_bytes, list));
}

void check_types(const Launch& launch, const Machine& machine) {
  if (machine.has_f64 || !uses_f64(launch.body)) return;
  throw BuildError(fmt::format(
      "the kernel uses f64, which {} does not have; cast to f32, or choose another device", machine.name));
}

}  // namespace lanewise::codegen
