#include "ir/interval.h"

#include <algorithm>
#include <numeric>

#include "ir/support/scalar.h"

namespace lanewise::ir {
namespace {

using Wide = __int128;
constexpr int64_t infinity = Interval::infinity;

int64_t saturated(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, -infinity, infinity)); }

Congruence congruence(Wide modulus, Wide remainder) {
  const auto fits = [](Wide value) { return value > -infinity && value < infinity; };
  if (!fits(modulus) || !fits(remainder)) return {};
  const auto narrow_modulus = static_cast<int64_t>(modulus),
             narrow_remainder = static_cast<int64_t>(remainder);
  return {narrow_modulus, modulus == 0 ? narrow_remainder : floor_mod(narrow_remainder, narrow_modulus)};
}

Wide gcd(Wide a, Wide b) { return b == 0 ? (a < 0 ? -a : a) : gcd(b, a % b); }

}  // namespace

Interval operator+(Interval a, Interval b) {
  return {a.low <= -infinity || b.low <= -infinity ? -infinity : saturated(Wide{a.low} + b.low),
          a.high == infinity || b.high == infinity ? infinity : saturated(Wide{a.high} + b.high)};
}

Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
  return {saturated(low), saturated(high)};
}

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

int64_t Congruence::divisor() const { return static_cast<int64_t>(gcd(modulus, remainder)); }

Congruence operator+(Congruence a, Congruence b) {
  return congruence(std::gcd(a.modulus, b.modulus), Wide{a.remainder} + b.remainder);
}

Congruence operator*(Congruence a, Congruence b) {
  const Wide modulus =
      gcd(Wide{a.modulus} * b.modulus, gcd(Wide{a.modulus} * b.remainder, Wide{b.modulus} * a.remainder));
  return congruence(modulus, Wide{a.remainder} * b.remainder);
}

Congruence hull(Congruence a, Congruence b) {
  return congruence(gcd(std::gcd(a.modulus, b.modulus), Wide{a.remainder} - b.remainder), a.remainder);
}

}  // namespace lanewise::ir
