#include "ir/program.h"

#include <algorithm>

#include "ir/visit.h"

namespace lanewise::ir {

std::unordered_map<Buffer, std::pair<size_t, size_t>> lifetimes_in(const Program& program) {
  std::unordered_map<Buffer, std::pair<size_t, size_t>> lifetimes;
  const auto hold = [&](const Buffer& buffer, size_t launch) {
    const auto outermost = std::ranges::find_if(
        program.loops, [&](const LaunchLoop& loop) { return loop.first <= launch && launch <= loop.last; });
    const auto [from, to] = outermost == program.loops.end() ? std::pair(launch, launch)
                                                             : std::pair(outermost->first, outermost->last);
    auto& [first, last] = lifetimes.try_emplace(buffer, from, to).first->second;
    first = std::min(first, from);
    last = std::max(last, to);
  };
  for (size_t n = 0; n < program.launches.size(); ++n) {
    for (const Buffer& buffer : program.launches[n].buffers) hold(buffer, n);
  }
  for (const LaunchLoop& loop : program.loops) {
    for (const auto& [state, next] : loop.swaps) {
      hold(state, loop.first);
      hold(next, loop.first);
    }
  }
  return lifetimes;
}

std::vector<Buffer> buffers_in(const Launch& launch, Space space) {
  std::vector<Buffer> buffers = buffers_in(launch.body);
  std::erase_if(buffers, [&](const Buffer& buffer) { return buffer->space != space; });
  return buffers;
}

SharedMemory shared_memory(const Launch& launch) {
  SharedMemory memory;
  for (const Buffer& buffer : buffers_in(launch, Space::shared)) {
    const int64_t start = launch.shared_offsets.empty() ? round_up(memory.bytes, buffer->alignment)
                                                        : launch.shared_offsets.at(buffer);
    memory.offsets.emplace_back(buffer, start);
    memory.bytes = std::max(memory.bytes, start + round_up(bytes_of(buffer), 16));
  }
  return memory;
}

bool overlap(const Launch& launch, const Buffer& a, const Buffer& b) {
  if (a == b || launch.shared_offsets.empty()) return false;
  const int64_t ahead = launch.shared_offsets.at(b) - launch.shared_offsets.at(a);
  return ahead < bytes_of(a) && -ahead < bytes_of(b);
}

bool has_same_map(const TmaCopy& a, const TmaCopy& b) { return a.tensor == b.tensor && a.box == b.box; }

std::vector<TmaCopy> tensor_maps(const Launch& launch) {
  std::vector<TmaCopy> maps;
  for_each_stmt(launch.body, [&](const Stmt& s) {
    const auto* copy = as<TmaCopy>(s);
    const auto is_same = [&](const TmaCopy& other) { return has_same_map(*copy, other); };
    if (copy != nullptr && std::ranges::none_of(maps, is_same)) maps.push_back(*copy);
  });
  return maps;
}

}  // namespace lanewise::ir
