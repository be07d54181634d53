#include <gtest/gtest.h>
#include <lanewise/lanewise.h>

#include <bit>
#include <cmath>
#include <random>

#include "tests/support/correct.h"
#include "tests/support/errors.h"

namespace lanewise::testing {
namespace {

TEST(SharedDivisor, GivesTheCorrectlyRoundedQuotientOfAnyFloats) {
  constexpr int64_t rows = 4096, columns = 256;
  const Tensor X = placeholder({rows, columns}, f32, "X"), D = placeholder({rows}, f32, "D");
  const Tensor Q = compute(X.shape(), [&](const Expr& i, const Expr& j) { return X(i, j) / D(i); }, "Q");

  std::mt19937 random(1);
  const std::array special = {0.0F,      -0.0F,           INFINITY,      NAN,
                              0x1p-149F, 0x1.fffffep127F, 0x1.fffffep0F, 0x1p-100F};
  // Most rows are ordinary, so that they take the short way.
  const auto draw = [&](int64_t row) {
    const auto bits = static_cast<uint32_t>(random());
    if (row % 4 == 0)
      return bits % 16 == 0 ? special[bits / 16 % special.size()] : std::bit_cast<float>(bits);
    return std::ldexp(std::bit_cast<float>((bits & 0x807fffff) | 0x3f800000),
                      static_cast<int>(random() % 80) - 40);
  };
  std::vector<float> x(rows * columns), d(rows), q(rows * columns);
  for (int64_t n = 0; n < rows * columns; ++n) x[n] = draw(n / columns);
  for (int64_t row = 0; row < rows; ++row) d[row] = row % 8 == 1 ? 0x1.fffffep3F : draw(row);

  for (const std::string& target : compiled_targets()) {
    const Kernel kernel = build({X, D, Q}, target);
    expect_mentions(kernel.source("ir"), {"reciprocal"});
    kernel(view(x, {rows, columns}), view(d), view(q, {rows, columns}));
    for (int64_t n = 0; n < rows * columns; ++n) {
      const float exact = x[n] / d[n / columns];
      ASSERT_TRUE(std::isnan(exact) ? std::isnan(q[n])
                                    : std::bit_cast<uint32_t>(exact) == std::bit_cast<uint32_t>(q[n]))
          << target << ": " << x[n] << " / " << d[n / columns] << " gave " << q[n];
    }
  }
}

TEST(NarrowIntegers, AddAConstantInEveryLane) {
  for (const DType type : {i8, u8, i16}) {
    const Tensor X = placeholder({64, 17}, type, "X");
    const ReduceAxis k = reduce_axis(17);
    const Tensor S = compute({64}, [&](const Expr& i) { return sum(maximum(X(i, k) + 4, 2), k); }, "S");
    Schedule s({X, S});
    s.vectorize(s.split(s.loops(S)[0], 2)[1]);
    expect_correct(s);
    EXPECT_THAT(build(s, "cuda:sm_90").source("asm"), ::testing::Not(::testing::HasSubstr("16x2")));
  }
}

}  // namespace
}  // namespace lanewise::testing
