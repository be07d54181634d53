#pragma once

#include "dsl/language/tensor.h"

namespace lanewise::dsl {

inline constexpr int digit_bits = 4;
/// Up to here, counting the keys below each one takes less time than the passes of a radix sort.
inline constexpr int64_t longest_counted_row = 512;

struct Sorted {
  Tensor keys, positions;
};

/// A stable sort of each row of `keys`, a matrix of unsigned integers of so many digits.
Sorted sort_rows(const Tensor& keys, const Expr& digits, const std::string& name);

}  // namespace lanewise::dsl
