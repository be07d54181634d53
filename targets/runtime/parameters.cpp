#include "targets/runtime/parameters.h"

#include <fmt/format.h>

#include "targets/runtime/driver.h"

namespace lanewise::runtime {

int64_t parameter_bytes(const Launch& launch) {
  int64_t bytes = std::ssize(launch.buffers) * int64_t{sizeof(void*)};
  const auto append = [&](int64_t size, int64_t alignment) {
    bytes = (bytes + alignment - 1) / alignment * alignment + size;
  };
  for (const Launch::Parameter& parameter : launch.parameters) append(parameter.bytes, parameter.bytes);
  for (size_t n = 0; n < launch.tensor_maps.size(); ++n)
    append(sizeof(EncodedTensor), alignof(EncodedTensor));
  return bytes;
}

std::optional<std::string> excess_parameters(const Variant& variant, int64_t most_bytes,
                                             std::string_view owner) {
  for (const Launch& launch : variant.launches) {
    const int64_t bytes = parameter_bytes(launch);
    if (bytes <= most_bytes) continue;
    return fmt::format(
        "launch '{}' takes {} arrays and {} numbers, which are {} bytes of parameters, but {} allows {}; {}",
        launch.name, launch.buffers.size(), launch.parameters.size(), bytes, owner, most_bytes,
        variant.packed ? "stack some arrays into one, or spread them over several stages"
                       : "pass contiguous arrays on 16-byte boundaries, which need no strides");
  }
  return std::nullopt;
}

}  // namespace lanewise::runtime
