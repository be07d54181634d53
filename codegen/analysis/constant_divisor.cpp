#include "codegen/analysis/constant_divisor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace lanewise::codegen {
namespace {

using Kind = ConstantDivisor::Kind;

constexpr int precision = 24;
constexpr float smallest_fraction = 0x1p-40F, largest_whole = 0x1p20F;

/// The significand without its trailing zeros.
uint64_t odd_part(float value) {
  int exponent = 0;
  const auto significand = static_cast<uint64_t>(std::ldexp(std::frexp(value, &exponent), precision));
  return significand >> std::countr_zero(significand);
}

/// Up to a power of two, each dividend whose quotient is within 2^-43 of a midpoint between floats,
/// relatively. A midpoint is an odd number of 25 bits, whose product with the divisor must then be nearly a
/// float.
std::vector<float> hardest_dividends(uint64_t odd) {
  constexpr uint64_t first_midpoint = uint64_t{1} << precision;
  const uint64_t modulus = std::bit_ceil(odd);
  uint64_t inverse = odd;  // in the low 3 bits, which each step of Newton's method doubles
  for (int bits = 3; bits < precision; bits *= 2) inverse *= 2 - odd * inverse;
  std::vector<float> dividends;
  for (uint64_t gap = 1; gap <= 64 * modulus / first_midpoint; gap += 2) {
    for (const uint64_t residue : {gap * inverse, -gap * inverse}) {
      for (uint64_t midpoint = first_midpoint + residue % modulus; midpoint < 2 * first_midpoint;
           midpoint += modulus)
        dividends.push_back(static_cast<float>(midpoint * odd));
    }
  }
  return dividends;
}

/// Each split that is tried errs by less than 2^-44, so only the hardest dividends can round wrongly. A
/// negative tail would be more precise, but would spoil infinities and the signs of zeros.
std::optional<ConstantDivisor> split_reciprocal(float value) {
  const std::vector<float> dividends = hardest_dividends(odd_part(value));
  const auto excess = [&](float head) { return std::fma(double{head}, -double{value}, 1.0) / value; };
  const float nearest = 1 / value, below = excess(nearest) > 0 ? nearest : std::nextafter(nearest, 0.0F);
  for (const float head : {below, std::nextafter(below, 0.0F)}) {
    const auto rest = static_cast<float>(excess(head));
    for (const float tail : {rest, std::nextafter(rest, 0.0F), std::nextafter(rest, head)}) {
      if (std::ranges::all_of(dividends, [&](float a) { return std::fma(a, head, a * tail) == a / value; }))
        return ConstantDivisor{Kind::fraction, value, head, tail};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ConstantDivisor> analyse_divisor(float divisor) {
  const float value = std::abs(divisor);
  if (!std::isnormal(value) || !std::isnormal(1 / value)) return std::nullopt;
  if (odd_part(value) == 1) return ConstantDivisor{Kind::power_of_two, value};
  const float parity = std::fmod(value, 2.0F);
  if (value <= largest_whole && parity == std::floor(parity))
    return ConstantDivisor{parity == 0 ? Kind::even : Kind::odd, value};
  return parity == 0 || value < smallest_fraction ? std::nullopt : split_reciprocal(value);
}

}  // namespace lanewise::codegen
