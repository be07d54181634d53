#include "ir/support/scalar.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

namespace lanewise::ir {
namespace {

int64_t on_integers(Op op, DType type, int64_t a, int64_t b) {
  return apply(op, is_comparison(op) ? bool_ : type, type, std::array<Scalar, 2>{{{a}, {b}}}).integer;
}

template <class Narrow>
void expect_every_pair(DType type) {
  for (int64_t a = lowest(type).integer; a <= highest(type).integer; ++a) {
    for (int64_t b = lowest(type).integer; b <= highest(type).integer; ++b) {
      const auto quotient =
          b == 0 ? 0 : static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
      const bool shifts_out = b < 0 || b > 7;
      for (const auto& [op, exact] : {std::pair(Op::Add, a + b),
                                      {Op::Sub, a - b},
                                      {Op::Mul, a * b},
                                      {Op::Div, quotient},
                                      {Op::Mod, b == 0 ? 0 : a - quotient * b},
                                      {Op::Min, std::min(a, b)},
                                      {Op::Xor, a ^ b},
                                      {Op::Shl, shifts_out ? 0 : a << b},
                                      {Op::Shr, a >> (shifts_out ? 8 : b)},
                                      {Op::Lt, a < b}}) {
        ASSERT_EQ(on_integers(op, type, a, b), static_cast<Narrow>(exact)) << a << name_of(op) << b;
      }
    }
  }
}

TEST(Scalar, EveryPairOfBytes) {
  expect_every_pair<int8_t>(i8);
  expect_every_pair<uint8_t>(u8);
}

TEST(Scalar, TheEndsOf64Bits) {
  const int64_t least = lowest(i64).integer, most = highest(i64).integer;
  EXPECT_EQ(on_integers(Op::Div, i64, least, -1), least);
  EXPECT_EQ(on_integers(Op::Mod, i64, least, -1), 0);
  EXPECT_EQ(on_integers(Op::Mod, i64, least, most), most - 1);
  EXPECT_EQ(on_integers(Op::Add, i64, most, 1), least);
  EXPECT_EQ(on_integers(Op::Div, u64, -1, 2), most);
  EXPECT_EQ(on_integers(Op::Lt, u64, 1, -1), 1);
  EXPECT_EQ(convert({.real = 0x1p63}, f64, i64).integer, most);
  EXPECT_EQ(convert({.real = 0x1p63}, f64, u64).integer, least);
  EXPECT_EQ(convert({.integer = -1}, u64, f64).real, 0x1p64);
  // Through a double, this would round twice and land on the even neighbour.
  EXPECT_EQ(convert({.integer = (int64_t{1} << 60) + (int64_t{1} << 36) + 1}, i64, f32).real,
            0x1p60 + 0x1p37);
}

TEST(Scalar, StorageFloatsRoundToNearestAndTiesToEven) {
  for (const DType type : {f16, bf16}) {
    const auto value_of = [&](uint16_t bits) { return read_scalar(type, &bits).real; };
    for (uint16_t bits = 0; std::isfinite(value_of(bits + 1)); ++bits) {
      const double low = value_of(bits), high = value_of(bits + 1);
      const auto middle = static_cast<float>((low + high) / 2);
      const auto rounded = [&](float x) { return convert({.real = x}, f32, type).real; };
      ASSERT_EQ(rounded(middle), bits % 2 == 0 ? low : high);
      ASSERT_EQ(rounded(std::nextafter(middle, 0.0F)), low);
      ASSERT_EQ(rounded(-std::nextafter(middle, INFINITY)), -high);
    }
    EXPECT_TRUE(std::isnan(convert({.real = NAN}, f32, type).real));
    EXPECT_EQ(convert({.real = 3.4e38}, f32, type).real, INFINITY);
  }
}

TEST(Scalar, SinglePrecisionRoundsAsTheHardwareDoes) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> draw(-100, 100);
  for (int trial = 0; trial < 10'000; ++trial) {
    const float a = draw(random), b = draw(random);
    const std::array<Scalar, 2> operands = {{{.real = a}, {.real = b}}};
    for (const auto& [op, exact] : {std::pair(Op::Add, a + b), {Op::Mul, a * b}, {Op::Div, a / b}})
      ASSERT_EQ(apply(op, f32, f32, operands).real, exact);
  }
}

TEST(Scalar, AnyByteButZeroIsTrue) {
  const uint8_t byte = 2;
  EXPECT_EQ(read_scalar(bool_, &byte).integer, 1);
  EXPECT_EQ(convert({.integer = 256}, i32, bool_).integer, 1);
  EXPECT_EQ(convert({.real = NAN}, f32, bool_).integer, 1);
}

}  // namespace
}  // namespace lanewise::ir
