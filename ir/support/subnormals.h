#pragma once

#include <cmath>

#include "ir/support/type.h"

namespace lanewise::ir {

/// `value`, or a zero of its sign if it is subnormal as an f16, a bf16 or an f32.
inline double flush_subnormal(double value, DType type) {
  return std::abs(value) < (type == f16 ? 0x1p-14 : 0x1p-126) ? std::copysign(0.0, value) : value;
}

}  // namespace lanewise::ir
