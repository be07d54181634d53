#pragma once

#include <fmt/format.h>

#include <string>

// Versions of PTX, as in 86 for 8.6, and the drivers that load them.
namespace lanewise::targets::cuda {

/// The room for a launch's parameters, which grew with PTX 8.1.
inline constexpr int short_parameter_bytes = 4096, long_parameter_bytes = 32764, long_parameters_ptx = 81;

/// The newest that a driver loads, given its own version: 12070 for CUDA 12.7. CUDA 12.6 brought no new one.
constexpr int newest_ptx_of(int driver_version) {
  const int major = driver_version / 1000, minor = driver_version % 1000 / 10;
  return (major - 4) * 10 + minor - (major == 12 && minor >= 6 ? 1 : 0);
}

/// The first that loads it: "12.7".
inline std::string cuda_release_for(int ptx_version) {
  const int major = ptx_version / 10 + 4, minor = ptx_version % 10;
  return fmt::format("{}.{}", major, minor + (major == 12 && minor >= 6 ? 1 : 0));
}

}  // namespace lanewise::targets::cuda
