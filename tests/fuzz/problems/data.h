#pragma once

#include "tests/fuzz/oracle/computes.h"
#include "tests/fuzz/random.h"

namespace lanewise::fuzz {

/// What inputs hold.
enum class Flavour : uint8_t {
  whole,    // small whole numbers, whose sums are exact in any order
  inexact,  // a few units large, with every bit in use; integers span their type
  spiked,   // the same, with some zeros of either sign, subnormals, extremes, infinities and NaN
  extreme,  // those in plenty
  tiny,     // subnormals, and floats whose products are
  huge,     // floats whose sums or products overflow
};
const char* name_of(Flavour flavour);

Data draw_data(Random& random, Flavour flavour, DType type);
/// Integers picked from `choices`.
Data draw_from(Random& random, std::vector<int> choices);

}  // namespace lanewise::fuzz
