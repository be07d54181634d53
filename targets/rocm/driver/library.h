#pragma once

#include <string>

#include "targets/runtime/shared_library.h"

// Which copy of HIP to use. Streams and memory belong to one copy, so it must be the frameworks'.
namespace lanewise::runtime {

/// Names the copy that a framework will load when it is imported. It then comes before the system's.
void expect_hip_library(const std::string& path);

/// Throws DeviceMissing if there is none, or if it would be the system's on a machine with no AMD GPU.
SharedLibrary open_hip_library();

/// Whether the machine has an AMD GPU that this user may not open.
bool is_amd_gpu_forbidden();

}  // namespace lanewise::runtime
