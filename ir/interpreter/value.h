#pragma once

#include <bit>
#include <cstdint>

#include "ir/support/scalar.h"

namespace lanewise::ir::interpreter {

/// Why a value means nothing, and the read that it came from.
struct Poison {
  enum Cause : uint8_t { none, uninitialised, raced, in_flight, absent_lane };
  uint64_t cause : 3 = none;
  uint64_t reader : 13 = 0;  // a thread of the block, which may be a wide one
  uint64_t place : 17 = 0;   // its Place::number
  uint64_t writer : 31 = 0;  // a thread of the launch
};

/// One lane of one value.
struct Value {
  int64_t bits = 0;  // an integer, a double, or the element that the poison was read from
  Poison poison;

  static Value of(Scalar scalar, DType type) {
    return {is_float(type) ? std::bit_cast<int64_t>(scalar.real) : scalar.integer};
  }
  [[nodiscard]] bool poisoned() const { return std::bit_cast<uint64_t>(poison) != 0; }
  [[nodiscard]] double real() const { return std::bit_cast<double>(bits); }
  [[nodiscard]] Scalar scalar() const { return {bits, real()}; }
};

}  // namespace lanewise::ir::interpreter
