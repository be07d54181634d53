// tensorize of f32.
#include <cfloat>
#include <cmath>
#include <random>

#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

constexpr int64_t side = 64;
using Matrix = std::vector<float>;

struct Placing {
  std::string target;
  ThreadAxis axis;
};

std::vector<Placing> setups() {
  std::vector<Placing> all;
  for (const std::string& target : with_matrix_devices({"host:sm_90"}))
    all.insert(all.end(), {{target, warp}, {target, warpgroup}});
  return all;
}

Matrix multiply(const Placing& setup, Precision precision, Matrix a, Matrix b) {
  const int64_t depth = std::ssize(a) / side;
  const Schedule s = tensorized(
      matmul(side, side, depth, {f32}),
      {.axis = setup.axis, .down = 1, .rows = setup.axis == warp ? 16 : 64, .precision = precision});
  Matrix c(side * side);
  build(s, setup.target)(view(a, {side, depth}), view(b, {depth, side}), view(c, {side, side}));
  return c;
}

/// The product of each of `values` with each, in the top left corner.
Matrix outer_product(const Placing& setup, Precision precision, const Matrix& values) {
  Matrix a(side * side), b(side * side);
  for (size_t n = 0; n < values.size(); ++n) a[n * side] = b[n] = values[n];
  return multiply(setup, precision, a, b);
}

TEST(MatrixPrecision, F32IsRefusedUnlessAllowed) {
  expect_error<BuildError>([] { build(tensorized(matmul(64, 64, 64, {f32})), "cuda:sm_90"); },
                           {"C are f32", "sm_90", "\"tf32\"", "\"split\""});
  EXPECT_THAT(build(matmul(512, 512, 512, {f32}), "cuda:sm_90").source("asm"),
              ::testing::Not(::testing::HasSubstr("mma")));
}

TEST(MatrixPrecision, CdnaMultipliesF32Exactly) {
  const Matrix values = {1, 1 + 0x1p-20F, 0x1.fffffep0F, 0x1.abcdeep-90F, 0x1p-140F};
  const Matrix c = outer_product({"host:gfx942", warp}, Precision::exact, values);
  EXPECT_THAT(Matrix(c.begin(), c.begin() + 5), ::testing::ElementsAreArray(values));
  for (const char* target : {"rocm:gfx908", "rocm:gfx90a", "rocm:gfx942", "rocm:gfx950"}) {
    EXPECT_THAT(build(matmul(512, 512, 512, {f32}), target).source("asm"),
                ::testing::ContainsRegex("v_mfma_f32_16x16x4_?f32"));
  }
}

TEST(MatrixPrecision, Tf32RoundsAndSplitKeepsEveryBit) {
  const Matrix values = {1, 1 + 0x1p-20F, 1 + 0x1.8p-11F, 0x1.fffffep0F, 0x1.abcdeep-90F};
  for (const Placing& setup : setups()) {
    const Matrix split = outer_product(setup, Precision::split, values);
    EXPECT_THAT(Matrix(split.begin(), split.begin() + 5), ::testing::ElementsAreArray(values));
    if (setup.target == "rocm") continue;
    const Matrix rounded = outer_product(setup, Precision::tf32, values);
    EXPECT_THAT(Matrix(rounded.begin(), rounded.begin() + 5),
                ::testing::ElementsAre(1, 1, 1 + 0x1p-10F, 2, 0x1.abcp-90F));
  }
}

TEST(MatrixPrecision, SplitTreatsInfinitiesNansAndHugeValuesAsF32Does) {
  const Matrix values = {0, 1, -0.3F, 0x1.00001p-3F, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, 1e-12F};
  for (const Placing& setup : setups()) {
    const Matrix c = outer_product(setup, Precision::split, values);
    for (size_t n = 0; n < values.size() * values.size(); ++n) {
      const float x = values[n / values.size()], y = values[n % values.size()],
                  got = c[n / values.size() * side + n % values.size()];
      // A product that overflows may be NaN instead of infinite.
      if (std::isfinite(x) && std::isfinite(y) && std::isinf(x * y)) {
        EXPECT_FALSE(std::isfinite(got)) << x << " * " << y;
      } else {
        EXPECT_THAT(got, ::testing::NanSensitiveFloatEq(x * y)) << x << " * " << y << " on " << setup.target;
      }
    }
  }
}

TEST(MatrixPrecision, SplitKeepsTinyOperandsToAnAbsoluteBound) {
  const Matrix values = {0x1p100F, 0x1.abcdeep-115F, FLT_MIN, 0x1.abcdp-130F};
  for (const Placing& setup : setups()) {
    const Matrix c = outer_product(setup, Precision::split, values);
    for (size_t n = 1; n < values.size(); ++n)
      EXPECT_NEAR(c[n], values[0] * values[n], 0x1p100 * 0x1p-134) << setup.target;
  }
}

TEST(MatrixPrecision, SplitErrsNoMoreThanF32) {
  constexpr int64_t depth = 1000;
  std::mt19937 random(1);
  Matrix a(side * depth), b(side * depth);
  // All positive, so that a bias in the rounding would add up.
  for (Matrix* matrix : {&a, &b})
    std::ranges::generate(*matrix, [&] { return std::generate_canonical<float, 24>(random); });
  for (const Placing& setup : setups()) {
    const Matrix c = multiply(setup, Precision::split, a, b);
    double split_error = 0, plain_error = 0;
    for (int64_t n = 0; n < side * side; ++n) {
      double exact = 0;
      float plain = 0;
      for (int64_t k = 0; k < depth; ++k) {
        exact += double{a[n / side * depth + k]} * b[k * side + n % side];
        plain = std::fma(a[n / side * depth + k], b[k * side + n % side], plain);
      }
      split_error += std::pow(c[n] - exact, 2);
      plain_error += std::pow(plain - exact, 2);
    }
    EXPECT_LT(split_error, plain_error) << setup.target;
  }
}

TEST(MatrixPrecision, SplitTakesEdgesRunTimeSizesAndEveryOrder) {
  const Runners runners = with_matrix_devices({"simulate:host:sm_90", "simulate:host:gfx942"});
  for (const bool transposed : {false, true}) {
    const Schedule s = tensorized(
        matmul(size_var("m"), 35, size_var("k"), {f32, transposed, transposed, false, f32}),
        {.axis = warpgroup, .down = 1, .rows = 64, .persistent = 1, .precision = Precision::split});
    expect_correct(s, {.sizes = {{"m", 67}, {"k", 101}}, .runners = runners});
    expect_correct(s, {.sizes = {{"m", 8}, {"k", 8}}, .runners = runners, .placement = Placement::strided});
  }
}

}  // namespace
}  // namespace lanewise::testing
