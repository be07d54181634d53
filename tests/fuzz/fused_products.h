#pragma once

#include "tests/fuzz/problems/problem.h"
#include "tests/fuzz/steps/session.h"

// Products whose accumulators a later stage takes from registers, and products whose tiles depend on data.
namespace lanewise::fuzz {

/// Its first two arguments are the operands of a product. Its result has rows first, and ends with a loop
/// over the product's columns.
Problem draw_chained_product(Random& random);
void draw_chained_product_steps(const Problem& problem, Session& session, Random& random);

/// As draw_product's, but data chooses the second operand, or the number of terms, for each group of rows.
Problem draw_routed_product(Random& random);

}  // namespace lanewise::fuzz
