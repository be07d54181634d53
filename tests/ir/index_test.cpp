// Canonical indices, and what is known of them, against enumeration.
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"
#include "tests/support/random_index.h"

namespace lanewise::ir {
namespace {

using testing::Point;
using testing::RandomIndex;
using testing::RandomIndices;

constexpr uint64_t seeds = 1500;

TEST(Index, KeepsItsValueItsRangeAndItsCongruence) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    RandomIndices random(seed);
    const RandomIndex index = random.index(4);
    const Expr& e = index.expr;
    for (const Point& point : random.points()) {
      const int64_t value = index.value(point), excess = value - e->congruence.remainder;
      ASSERT_EQ(random.evaluate(e, point), value) << "seed " << seed << ": " << to_string(e);
      ASSERT_TRUE(e->range.low <= value && value <= e->range.high) << "seed " << seed << ": " << to_string(e);
      ASSERT_EQ(e->congruence.modulus == 0 ? excess : excess % e->congruence.modulus, 0) << "seed " << seed;
    }
  }
}

TEST(Index, ConditionsKeepTheirValue) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    RandomIndices random(seed);
    const RandomIndex condition = random.condition(3);
    for (const Point& point : random.points()) {
      ASSERT_EQ(random.evaluate(condition.expr, point), condition.value(point))
          << "seed " << seed << ": " << to_string(condition.expr);
    }
  }
}

TEST(Index, SplitAndFuseCancelOnConstruction) {
  const Expr n = index_variable("n", {1, 1000}), i = loop_variable("i", 100), row = loop_variable("row", n);
  const Expr outer = loop_variable("outer", 25), inner = loop_variable("inner", 4);
  EXPECT_EQ(i / 4 * 4 + i % 4, i);
  EXPECT_EQ(i / 12 * 12 + i / 4 % 3 * 4 + i % 4, i);
  EXPECT_EQ(i / n * n + i % n, i);
  EXPECT_EQ((outer * 4 + inner) / 4, outer);
  EXPECT_EQ((outer * 4 + inner) % 4, inner);
  EXPECT_EQ(i / 2 / 3, i / 6);
  EXPECT_EQ(lt(outer * 4 + inner, 40), lt(outer, 10));
  EXPECT_TRUE(is_true(lt(row, n)));
  EXPECT_EQ((outer * 8 + 4)->congruence.divisor(), 4);
}

TEST(Index, ASharedGraphIsNeverExpanded) {
  const Expr i = loop_variable("i", 100);
  Expr e = i;
  for (int step = 0; step < 200; ++step) e = minimum(e, 50 + step % 7) + e % 3;
  int64_t value = 17;
  for (int step = 0; step < 200; ++step) value = std::min<int64_t>(value, 50 + step % 7) + value % 3;
  EXPECT_EQ(substitute(e, {{i, 17}}), Expr(value));
  EXPECT_LT(to_string(e).size(), 500'000U);
}

TEST(Bounds, AndWindowsHoldEveryValue) {
  uint64_t bounded = 0, windowed = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    RandomIndices random(seed);
    const RandomIndex index = random.index(3);
    Exprs varying = random.loops();
    varying.erase(varying.begin() + static_cast<ptrdiff_t>(seed % 3));
    const Varies varies = [&](const Expr& var) { return std::ranges::count(varying, var) > 0; };
    const auto [low, high] = bounds_of(index.expr, varies);
    const std::optional<Window> window = window_of(index.expr, varies);
    for (const Expr& fact : {low, high, window ? window->base : Expr()})
      ASSERT_FALSE(fact.defined() && uses_any(fact, varying)) << "seed " << seed;
    bounded += low.defined() && high.defined() ? 1 : 0;
    windowed += window ? 1 : 0;
    for (const Point& point : random.points()) {
      const int64_t value = index.value(point),
                    offset = window ? value - random.evaluate(window->base, point) : 0;
      ASSERT_TRUE((!low.defined() || random.evaluate(low, point) <= value) &&
                  (!high.defined() || value <= random.evaluate(high, point)) &&
                  (!window || (offset >= 0 && offset < window->extent)))
          << "seed " << seed << ": " << to_string(index.expr);
    }
  }
  EXPECT_GT(bounded, seeds * 3 / 4);
  EXPECT_GT(windowed, seeds * 3 / 4);
}

TEST(Bounds, NeverWrap) {
  const Expr i = loop_variable("i", int64_t{1} << 48), j = loop_variable("j", int64_t{1} << 48);
  EXPECT_FALSE(bounds_in_sizes(i * j).high.defined());
  EXPECT_FALSE(bounds_in_sizes(i * (1 << 14) + j * (3 << 13)).high.defined());
}

TEST(Bounds, AWindowIsTightForTiles) {
  const Expr outer = loop_variable("outer", 10), inner = loop_variable("inner", 16);
  const auto window = [&](const Expr& index) {
    const Window found =
        window_of(index, [&](const Expr& var) { return var == inner; }).value_or(Window{0, 0});
    return std::pair(found.base, found.extent);
  };
  EXPECT_EQ(window(outer * 16 + inner - 1), std::pair(outer * 16 - 1, int64_t{16}));
  EXPECT_EQ(window(200 - outer * 16 - inner * 2), std::pair(170 - outer * 16, int64_t{31}));
  EXPECT_EQ(window((outer * 16 + inner) / 8), std::pair(outer * 2, int64_t{2}));
  EXPECT_EQ(window(minimum(outer * 16 + inner, 150)).second, 16);
}

}  // namespace
}  // namespace lanewise::ir
