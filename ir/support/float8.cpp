#include "ir/support/float8.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lanewise::ir {

double Float8Format::decode(uint8_t bits) const {
  const int size = bits & ~sign, exponent = std::max(size >> fraction_bits, 1);
  const double magnitude =
      size < overflow ? std::ldexp(size - ((exponent - 1) << fraction_bits), exponent - bias - fraction_bits)
      : size == overflow && size != nan ? std::numeric_limits<double>::infinity()
                                        : std::numeric_limits<double>::quiet_NaN();
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

uint8_t Float8Format::encode(float value) const {
  int size = std::isnan(value) ? nan : overflow;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const auto steps =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    size = std::min(size, ((exponent + bias - 1) << fraction_bits) + steps);
  }
  return size | (std::signbit(value) ? sign : 0);
}

}  // namespace lanewise::ir
