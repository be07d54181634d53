#pragma once

#include <cstdint>

// Arithmetic on sizes that stops at +-INT64_MAX, so that a result too large for 64 bits fails any limit.
namespace lanewise::runtime {

inline int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? -INT64_MAX : INT64_MAX;
}

inline int64_t saturating_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? -INT64_MAX : INT64_MAX;
}

}  // namespace lanewise::runtime
