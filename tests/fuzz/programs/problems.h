#pragma once

#include "tests/fuzz/problems/problem.h"

namespace lanewise::fuzz {

/// From here on every seed is a program.
inline constexpr uint64_t first_program_seed = 3'000'000'000;

/// A chain of tuples, reducers, scans, scatters, recurrences and iterates on a matrix of small whole numbers,
/// so that every order of association gives one answer. The oracle knows none of its computes.
Problem draw_program(Random& random);

}  // namespace lanewise::fuzz
