#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace lanewise::runtime {

/// The cache behind an AMD GPU's L2, which neither HIP nor OpenCL reports: the largest that comes with the
/// processor, or else 0. `architecture` may have feature flags.
constexpr int64_t infinity_cache_bytes(std::string_view architecture) {
  constexpr std::pair<std::string_view, int64_t> mebibytes[] = {
      {"gfx94", 256},  {"gfx95", 256},  {"gfx1030", 128}, {"gfx1031", 96}, {"gfx1032", 32}, {"gfx1034", 16},
      {"gfx1100", 96}, {"gfx1101", 64}, {"gfx1102", 32},  {"gfx1151", 32}, {"gfx1200", 32}, {"gfx1201", 64}};
  for (const auto& [prefix, size] : mebibytes) {
    if (architecture.starts_with(prefix)) return size << 20;
  }
  return 0;
}

}  // namespace lanewise::runtime
