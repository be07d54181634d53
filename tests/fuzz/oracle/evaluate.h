#pragma once

#include <map>
#include <vector>

#include "tests/fuzz/oracle/computes.h"
#include "tests/fuzz/oracle/possible.h"

namespace lanewise::fuzz {

/// The elements of each source in row-major order, by its id. It works from the formulas as they were
/// written, and shares no code with Lanewise.
std::map<int, std::vector<Possible>> evaluate(const Computes& computes, const Latitude& latitude);

/// The value of a term of sizes and literals.
int64_t at_the_call(const Term& extent);
std::vector<int64_t> at_the_call(const Terms& shape);

}  // namespace lanewise::fuzz
