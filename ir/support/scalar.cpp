#include "ir/support/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/support/error.h"
#include "ir/support/float8.h"
#include "ir/support/matrix.h"

namespace lanewise::ir {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Scalar integer(int64_t value) { return {.integer = value}; }

Scalar wrapped(DType type, uint64_t bits) {
  if (type == bool_) return integer(static_cast<int64_t>(bits & 1));
  const int unused = 64 - 8 * size_of(type);
  bits <<= unused;
  return integer(is_signed(type) ? static_cast<int64_t>(bits) >> unused
                                 : static_cast<int64_t>(bits >> unused));
}

uint16_t bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float bf16_value(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

Scalar rounded(DType type, double value) {
  if (type == f64) return {.real = value};
  const auto single = static_cast<float>(value);
  if (is_float8(type)) return {.real = format_of(type).decode(format_of(type).encode(single))};
  if (type == f16) return {.real = static_cast<float>(static_cast<_Float16>(single))};
  return {.real = type == bf16 ? bf16_value(bf16_bits(single)) : single};
}

template <class Number>
Scalar compare(Op op, Number a, Number b) {
  return integer(op == Op::Lt ? a < b : op == Op::Le ? a <= b : op == Op::Eq ? a == b : a != b);
}

double apply_real(Op op, double a, double b) {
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
      return a < b || std::isnan(a) ? a : b;
    case Op::Max:
      return a > b || std::isnan(a) ? a : b;
    case Op::FMin:
      return std::fmin(a, b);
    case Op::FMax:
      return std::fmax(a, b);
    case Op::Pow:
      return std::pow(a, b);
    case Op::Neg:
      return -a;
    case Op::Abs:
      return std::fabs(a);
    case Op::Floor:
      return std::floor(a);
    case Op::Ceil:
      return std::ceil(a);
    case Op::Round:
      return std::nearbyint(a);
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
    case Op::Trunc:
      return std::trunc(a);
    case Op::Log1p:
      return std::log1p(a);
    case Op::Expm1:
      return std::expm1(a);
    case Op::Tan:
      return std::tan(a);
    case Op::Asin:
      return std::asin(a);
    case Op::Acos:
      return std::acos(a);
    case Op::Atan:
      return std::atan(a);
    case Op::Sinh:
      return std::sinh(a);
    case Op::Cosh:
      return std::cosh(a);
    case Op::Cbrt:
      return std::cbrt(a);
    case Op::Erfc:
      return std::erfc(a);
    case Op::Atan2:
      return std::atan2(a, b);
    case Op::Hypot:
      return std::hypot(a, b);
    case Op::Erf:
      return std::erf(a);
    default:
      internal_error("not an operation on floats");
  }
}

uint64_t wrapping_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) power *= exponent % 2 == 1 ? base : 1;
  return power;
}

uint64_t apply_integer(Op op, DType type, int64_t signed_a, int64_t signed_b) {
  const auto a = static_cast<uint64_t>(signed_a), b = static_cast<uint64_t>(signed_b);
  const bool has_sign = is_signed(type);
  const bool less = has_sign ? signed_a < signed_b : a < b;
  const int unused = 64 - 8 * size_of(type);
  const bool shifts_out = b >= 8U * size_of(type);
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return has_sign ? floor_div(signed_a, signed_b) : b == 0 ? 0 : a / b;
    case Op::Mod:
      return has_sign ? floor_mod(signed_a, signed_b) : b == 0 ? 0 : a % b;
    case Op::Min:
      return less ? a : b;
    case Op::Max:
      return less ? b : a;
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::Shl:
      return shifts_out ? 0 : a << b;
    case Op::Shr:
      return has_sign ? signed_a >> (shifts_out ? 63 : b) : shifts_out ? 0 : a >> b;
    case Op::Pow:
      return has_sign && signed_b < 0 && signed_a != 1 && signed_a != -1 ? 0 : wrapping_power(a, b);
    case Op::Popcount:
      return std::popcount(a << unused);
    case Op::Clz:
      return std::min(std::countl_zero(a << unused), 64 - unused);
    case Op::Not:
      return ~a;
    case Op::Neg:
      return -a;
    case Op::Abs:
      return has_sign && signed_a < 0 ? -a : a;
    default:
      internal_error("not an operation on integers");
  }
}

template <class Real>
Real to_real(Scalar value, DType from) {
  return from == u64 ? static_cast<Real>(static_cast<uint64_t>(value.integer))
                     : static_cast<Real>(value.integer);
}

template <class Stored>
Stored read_as(const void* address) {
  Stored value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class Stored>
void write_as(Stored value, void* address) {
  std::memcpy(address, &value, sizeof value);
}

}  // namespace

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == bool_) return integer(is_float(from) ? value.real != 0 : value.integer != 0);
  if (!is_float(from)) {
    if (!is_float(to)) return wrapped(to, value.integer);
    return rounded(to, to == f64 ? to_real<double>(value, from) : to_real<float>(value, from));
  }
  if (is_float(to)) return rounded(to, value.real);
  if (std::isnan(value.real)) return {};
  if (value.real <= to_real<double>(lowest(to), to)) return lowest(to);
  if (value.real >= to_real<double>(highest(to), to)) return highest(to);
  return integer(to == u64 ? static_cast<int64_t>(static_cast<uint64_t>(value.real))
                           : static_cast<int64_t>(value.real));
}

Scalar apply(Op op, DType result, DType operand, std::span<const Scalar> operands) {
  const Scalar a = operands.front(), b = operands.back();
  if (op == Op::Cast) return convert(a, operand, result);
  if (op == Op::Bitcast) {
    uint64_t bits = 0;
    write_scalar(operand, a, &bits);
    return read_scalar(result, &bits);
  }
  if (op == Op::Select) return a.integer != 0 ? operands[1] : b;
  if (op == Op::Fma) {
    const double factor = operands[1].real;
    if (result == f64) return {.real = std::fma(a.real, factor, b.real)};
    return {.real =
                std::fma(static_cast<float>(a.real), static_cast<float>(factor), static_cast<float>(b.real))};
  }
  if (is_comparison(op)) {
    if (is_float(operand)) return compare(op, a.real, b.real);
    return operand == u64 ? compare<uint64_t>(op, a.integer, b.integer) : compare(op, a.integer, b.integer);
  }
  if (is_float(result)) return rounded(result, apply_real(op, a.real, b.real));
  return wrapped(result, apply_integer(op, result, a.integer, b.integer));
}

Scalar read_scalar(DType type, const void* address) {
  switch (type) {
    case f16:
      return {.real = static_cast<float>(read_as<_Float16>(address))};
    case bf16:
      return {.real = bf16_value(read_as<uint16_t>(address))};
    case f32:
      return {.real = read_as<float>(address)};
    case f64:
      return {.real = read_as<double>(address)};
    case f8e4m3:
    case f8e5m2:
      return {.real = format_of(type).decode(read_as<uint8_t>(address))};
    case bool_:
      return integer(read_as<uint8_t>(address) != 0);
    default:
      uint64_t bits = 0;
      std::memcpy(&bits, address, size_of(type));
      return wrapped(type, bits);
  }
}

void write_scalar(DType type, Scalar value, void* address) {
  switch (type) {
    case f16:
      return write_as(static_cast<_Float16>(static_cast<float>(value.real)), address);
    case bf16:
      return write_as(bf16_bits(static_cast<float>(value.real)), address);
    case f32:
      return write_as(static_cast<float>(value.real), address);
    case f64:
      return write_as(value.real, address);
    case f8e4m3:
    case f8e5m2:
      return write_as(format_of(type).encode(static_cast<float>(value.real)), address);
    default:
      std::memcpy(address, &value.integer, size_of(type));
  }
}

double round_to_tf32(double value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000U) & ~0x1fffU);
}

Scalar lowest(DType type) {
  if (is_float(type)) return {.real = -infinity};
  return is_signed(type) ? wrapped(type, uint64_t{1} << (8 * size_of(type) - 1)) : Scalar{};
}

Scalar highest(DType type) {
  if (is_float(type)) return {.real = infinity};
  return wrapped(type, ~static_cast<uint64_t>(lowest(type).integer));
}

}  // namespace lanewise::ir
