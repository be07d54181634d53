// Philox 4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (SC11).
#include <numbers>

#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {
namespace {

Expr low_half(const Expr& x) { return cast(x, u32); }
Expr high_half(const Expr& x) { return cast(cast(x, u64) >> 32, u32); }

/// Four neighbouring elements share these words.
Tuple philox(const Expr& element, const Expr& seed, const Expr& stream) {
  require(is_integer(seed.dtype()) && is_integer(stream.dtype()),
          "a seed and a stream must be integers, but they are {} and {}", name_of(seed.dtype()),
          name_of(stream.dtype()));
  Tuple words = {low_half(element / 4), high_half(element / 4), low_half(stream), high_half(stream)};
  for (uint32_t round = 0; round < 10; ++round) {
    const Expr first = cast(words[0], u64) * 0xd2511f53U, second = cast(words[2], u64) * 0xcd9e8d57U;
    words = {high_half(second) ^ words[1] ^ (low_half(seed) + round * 0x9e3779b9U), low_half(second),
             high_half(first) ^ words[3] ^ (high_half(seed) + round * 0xbb67ae85U), low_half(first)};
  }
  return words;
}

/// From 0 up to 1.
Expr fraction(const Expr& word) { return cast(word >> 8, f32) * 0x1p-24; }

Expr of_pair(const Expr& element, const Tuple& words, size_t member) {
  return select(element % 4 < 2, words[member], words[member + 2]);
}

}  // namespace

Tensor random_uniform(const Shape& shape, const Expr& seed, const Expr& stream) {
  return compute_indexed(
      shape,
      [&](const Indices& at) {
        const Expr element = ravel(at, shape);
        const Tuple words = philox(element, seed, stream);
        return fraction(select(element % 2 == 0, of_pair(element, words, 0), of_pair(element, words, 1)));
      },
      "random_uniform");
}

/// By Box and Muller's transform.
Tensor random_normal(const Shape& shape, const Expr& seed, const Expr& stream) {
  return compute_indexed(
      shape,
      [&](const Indices& at) {
        const Expr element = ravel(at, shape);
        const Tuple words = philox(element, seed, stream);
        const Expr angle = fraction(of_pair(element, words, 1)) * (2 * std::numbers::pi);
        return sqrt(-2 * log(1 - fraction(of_pair(element, words, 0)))) *
               select(element % 2 == 0, cos(angle), sin(angle));
      },
      "random_normal");
}

}  // namespace lanewise::ops
