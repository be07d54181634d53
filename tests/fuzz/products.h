#pragma once

#include "tests/fuzz/problems/problem.h"
#include "tests/fuzz/steps/session.h"

// Tensorized products, which blind steps on random computes would almost never reach.
namespace lanewise::fuzz {

/// From here up to the online reductions every seed is a product, and below it one in sixteen.
inline constexpr uint64_t first_product_seed = 1'000'000'000;

/// Its first two arguments are the operands, and its last has a batch, rows, columns and one reduction.
Problem draw_product(Random& random);
void draw_product_steps(const Problem& problem, Session& session, Random& random);

}  // namespace lanewise::fuzz
