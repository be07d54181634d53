#pragma once

#include <cstdint>
#include <optional>

namespace lanewise::codegen {

/// How a few multiply-adds give the correctly rounded f32 quotient of every dividend by a positive constant.
/// codegen/llvm/division.cpp has the formulas.
struct ConstantDivisor {
  enum class Kind : uint8_t {
    power_of_two,
    odd,       // a whole number up to 2^20, so that even a subnormal remainder is exact
    even,      // the same, but a subnormal quotient can be a tie
    fraction,  // or a larger odd number
  };
  Kind kind;
  float value;
  /// Of a fraction: its reciprocal in two positive parts, with which fma(a, head, a * tail) rounds as a /
  /// value does unless the product underflows (Brisebarre, Muller and Raina).
  float head = 0, tail = 0;
};

/// For the magnitude of `divisor`. Nothing if no formula is known to be right.
std::optional<ConstantDivisor> analyse_divisor(float divisor);

}  // namespace lanewise::codegen
