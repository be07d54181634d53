#include "tests/fuzz/oracle/numbers.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <stdexcept>

namespace lanewise::fuzz {
namespace {

using ir::Op;
using Wide = __int128_t;  // holds every value of every integer type

int bits_of(DType type) { return type == bool_ ? 1 : 8 * size_of(type); }

Wide widened(int64_t x, DType type) { return type == u64 ? Wide{static_cast<uint64_t>(x)} : Wide{x}; }

Wide floor_quotient(Wide a, Wide b) {
  const Wide remainder = (a % b + b) % b;
  return (a - remainder) / b;
}

/// Modulo 2^64, for an exponent from 0 up.
uint64_t power(uint64_t base, Wide exponent) {
  uint64_t result = 1;
  while (exponent-- > 0) result *= base;
  return result;
}

Wide exact_integer(Op op, int bits, Wide a, Wide b) {
  const int shift = b < 0 || b > bits ? bits : static_cast<int>(b);
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case Op::Div:
      return b == 0 ? 0 : floor_quotient(a, b);
    case Op::Mod:
      return b == 0 ? 0 : a - b * floor_quotient(a, b);
    case Op::Min:
      return std::min(a, b);
    case Op::Max:
      return std::max(a, b);
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::Shl:
      return static_cast<uint64_t>(static_cast<__uint128_t>(a) << shift);
    case Op::Shr:
      return a >> shift;
    case Op::Pow:
      return power(static_cast<uint64_t>(a), b);
    case Op::Lt:
      return a < b;
    case Op::Le:
      return a <= b;
    case Op::Eq:
      return a == b;
    case Op::Ne:
      return a != b;
    case Op::Not:
      return ~a;
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::max(a, -a);
    default:
      throw std::logic_error("the oracle has no such operation on integers");
  }
}

/// An f32 sum, product, quotient or root is the same if it is rounded to f64 first.
double in_f64(Op op, double a, double b) {
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Min:
      return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Op::Max:
      return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Op::FMin:
      return std::isnan(a) ? b : std::min(a, b);
    case Op::FMax:
      return std::isnan(a) ? b : std::max(a, b);
    case Op::Pow:
      return std::pow(a, b);
    case Op::Lt:
      return a < b;
    case Op::Le:
      return a <= b;
    case Op::Eq:
      return a == b;
    case Op::Ne:
      return a != b;
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::abs(a);
    case Op::Floor:
      return std::floor(a);
    case Op::Ceil:
      return std::ceil(a);
    case Op::Round:
      return std::rint(a);
    case Op::Sqrt:
      return std::sqrt(a);
    case Op::Rsqrt:
      return 1 / std::sqrt(a);
    case Op::Exp:
      return std::exp(a);
    case Op::Exp2:
      return std::exp2(a);
    case Op::Log:
      return std::log(a);
    case Op::Log2:
      return std::log2(a);
    case Op::Sin:
      return std::sin(a);
    case Op::Cos:
      return std::cos(a);
    case Op::Tanh:
      return std::tanh(a);
    case Op::Erf:
      return std::erf(a);
    default:
      throw std::logic_error("the oracle has no such operation on floats");
  }
}

}  // namespace

Format format_of(DType type) {
  if (type == f16) return {11, 0x1p-24, 65504};
  if (type == f8e5m2) return {3, 0x1p-16, 57344};
  if (type == bf16) return {8, 0x1p-133, 0x1.fep127};
  return type == f32 ? Format{FLT_MANT_DIG, FLT_TRUE_MIN, FLT_MAX}
                     : Format{DBL_MANT_DIG, DBL_TRUE_MIN, DBL_MAX};
}

double rounded(double x, DType type) {
  if (type == f64) return x;
  const double single = static_cast<float>(x);
  if (type == f32 || single == 0 || !std::isfinite(single)) return single;
  const Format format = format_of(type);
  const double unit = std::max(std::ldexp(1, std::ilogb(single) + 1 - format.digits), format.least);
  const double nearest = std::rint(single / unit) * unit;
  return std::abs(nearest) > format.greatest ? nearest * INFINITY : nearest;
}

int64_t wrapped(uint64_t bits, DType type) {
  const Wide modulus = Wide{1} << bits_of(type), low_bits = bits & (modulus - 1);
  return static_cast<int64_t>(is_signed(type) && low_bits >= modulus / 2 ? low_bits - modulus : low_bits);
}

int64_t to_integer(double x, DType type) {
  if (type == bool_) return x != 0 ? 1 : 0;
  if (std::isnan(x)) return 0;
  const Wide count = Wide{1} << bits_of(type), lowest = is_signed(type) ? -count / 2 : 0;
  const auto whole = static_cast<Wide>(std::clamp(x, -0x1p65, 0x1p65));
  return static_cast<int64_t>(std::clamp(whole, lowest, lowest + count - 1));
}

double to_float(int64_t x, DType from, DType to) {
  const Wide exact = widened(x, from);
  return to == f64 ? static_cast<double>(exact) : rounded(static_cast<float>(exact), to);
}

double float_operation(Op op, DType type, double a, double b, double c) {
  if (op == Op::Cast) return rounded(a, type);
  if (op != Op::Fma) return rounded(in_f64(op, a, b), type);
  if (type == f64) return std::fma(a, b, c);
  return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
}

int64_t integer_operation(Op op, DType type, int64_t a, int64_t b) {
  return wrapped(static_cast<uint64_t>(exact_integer(op, bits_of(type), widened(a, type), widened(b, type))),
                 type);
}

}  // namespace lanewise::fuzz
