#pragma once

#include "dsl/language/tensor.h"

namespace lanewise::dsl {

inline constexpr int digit_bits = 4;
/// Up to here, a thread keeps the least keys of a row in its registers.
inline constexpr int64_t most_kept_keys = 16;

struct Sorted {
  Tensor keys, positions;
};

/// A stable sort of each row of `keys`, a matrix of unsigned integers of so many digits.
Sorted sort_rows(const Tensor& keys, const Expr& digits, const std::string& name);

/// The `count` least of the u64 keys in each row, in order, as one reduction. `key(row, i)` may be read past
/// the row's end, and is greatest there.
Tensors least_of_rows(const Expr& rows, const Expr& length, int64_t count,
                      const std::function<Expr(Expr, Expr)>& key, const std::string& name);

}  // namespace lanewise::dsl
