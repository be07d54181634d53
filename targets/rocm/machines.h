#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/machine.h"

namespace lanewise::targets::rocm {

/// After "gfx90a", it allows the matrix instructions that flush subnormals, which are four times as fast.
inline constexpr std::string_view flush_feature = ":flush+";

/// By processor, with no feature flag but that one: "gfx942".
std::optional<Machine> find_machine(std::string_view name);
/// Oldest first.
std::vector<std::string> machine_names();

}  // namespace lanewise::targets::rocm
