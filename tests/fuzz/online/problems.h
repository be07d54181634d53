#pragma once

#include "tests/fuzz/problems/problem.h"

namespace lanewise::fuzz {

/// From here up to the programs, every seed is an online reduction.
inline constexpr uint64_t first_online_seed = 2'000'000'000;
/// The name of each axis along which scores are summed. Any other reduction runs along their rows or keys.
inline constexpr const char* depth_axis = "d";

/// Reductions of scores [heads, rows, keys], as in attention, in one of their many spellings.
Problem draw_online_problem(Random& random, Scale scale);

}  // namespace lanewise::fuzz
