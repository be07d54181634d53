#pragma once

#include <cstdint>

#include "ir/support/type.h"

// The 8-bit floats of the Open Compute Project, converted as PyTorch converts them.
namespace lanewise::ir {

struct Float8Format {
  static constexpr uint8_t sign = 0x80, nan = 0x7f;

  int fraction_bits, bias;
  /// What a number too large rounds to. f8e4m3 has no infinity, so there it is NaN.
  uint8_t overflow;

  [[nodiscard]] double decode(uint8_t bits) const;
  /// To the nearest, with ties to even.
  [[nodiscard]] uint8_t encode(float value) const;
};

constexpr Float8Format format_of(DType float8) {
  return float8 == f8e4m3 ? Float8Format{3, 7, Float8Format::nan} : Float8Format{2, 15, 0x7c};
}

}  // namespace lanewise::ir
