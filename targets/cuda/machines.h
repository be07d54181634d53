#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/machine.h"

namespace lanewise::targets::cuda {

/// By compute capability: "sm_90".
std::optional<Machine> find_machine(std::string_view name);
/// Oldest first.
std::vector<std::string> machine_names();

/// For a known machine: 80 for PTX 8.0.
int oldest_ptx(std::string_view name);
/// The newest machine whose PTX runs on a GPU, under a driver that loads up to `newest_ptx`. If there is
/// none, `architecture` itself.
std::string nearest_machine(const std::string& architecture, int newest_ptx);

}  // namespace lanewise::targets::cuda
