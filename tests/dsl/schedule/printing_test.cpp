// What debug_print prints, and what the printed loop nest shows.
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::UnorderedElementsAre;

class DebugPrint : public ::testing::Test {
 protected:
  /// With A = 5, 6, 7, 8. The output has four elements of i32.
  std::vector<std::string> lines_of(const Schedule& s) {
    std::vector<int32_t> a = {5, 6, 7, 8}, b(4);
    std::vector<std::string> lines;
    simulate(s, std::array<CallArgument, 2>{a, b},
             {.print = [&](std::string_view line) { lines.emplace_back(line); }});
    return lines;
  }
  std::vector<std::string> lines_of(const std::function<Expr(const Expr&)>& element) {
    return lines_of(Schedule({A, compute({4}, element, "B")}));
  }

  Tensor A = placeholder({4}, i32, "A");
};

TEST_F(DebugPrint, IsSilentOnTheSideNotTaken) {
  const auto sides = [&](const Expr& i) {
    return select(i > 0, select(A(i - 1) > 5, debug_print(A(i - 1), "inner"), 0), debug_print(A(i), "first"));
  };
  EXPECT_THAT(lines_of(sides), UnorderedElementsAre("first 5", "inner 6", "inner 7"));
}

TEST_F(DebugPrint, PrintsOnceHoweverManyPathsLeadToIt) {
  const auto shared_by_sides = [&](const Expr& i) {
    const Expr x = debug_print(A(i), "x");
    return select(i < 2, x, 0) + select(i % 2 == 1, select(x > 6, x, -x), 0);
  };
  EXPECT_THAT(lines_of(shared_by_sides), UnorderedElementsAre("x 5", "x 6", "x 8"));
}

TEST_F(DebugPrint, HeedsSelectsAroundAndInsideAReduction) {
  const auto last_sum = [&](const Expr& i) {
    const ReduceAxis k = reduce_axis(4, "k");
    return select(i == 3, sum(select(k > 1, debug_print(A(k) * A(i), "term", {k}), 1), k), 0);
  };
  EXPECT_THAT(lines_of(last_sum), UnorderedElementsAre("term 2 56", "term 3 64"));
}

TEST_F(DebugPrint, AnInlinedComputePrintsOnlyElementsThatItHas) {
  const Tensor P = compute({4}, [&](const Expr& i) { return debug_print(A(i), "P", {i}); }, "P");
  Schedule s({A, compute({4}, [&](const Expr& i) { return select(i > 1, P(i - 2), 0); }, "B")});
  s.compute_inline(P);
  EXPECT_THAT(lines_of(s), UnorderedElementsAre("P 0 5", "P 1 6"));
}

TEST_F(DebugPrint, MayStandInAnExtent) {
  const auto counted = [&](const Expr& i) {
    return sum(1, reduce_axis(debug_print(A(i), "length", {}, i == 2), "k"));
  };
  EXPECT_THAT(lines_of(counted), UnorderedElementsAre("length 7"));
}

TEST(PrintedNest, ShowsTheZerosThatPadATile) {
  for (const int64_t count : {16, 13}) {
    auto [A, B, s, i] = Map(count, f32, plus_one);
    s.cache_shared(A, s.split(i, 8)[0]);
    expect_mentions(s.str(), {count == 16 ? "A_shared[c0] = A[io * 8 + c0]\n"
                                          : "A_shared[c0] = (A[io * 8 + c0] if io * 8 + c0 < 13 else 0)\n"});
  }
}

TEST(PrintedNest, ShowsTheZerosThatPadASum) {
  auto [A, S, s, i, k] = RowReduction(2, 13);
  s.split(k, 8);
  expect_mentions(s.str(), {"(A[i, ko * 8 + ki] if ko * 8 + ki < 13 else 0)"});
}

TEST(PrintedNest, DoesNotRepeatTheGuardOfAStore) {
  auto [A, B, s, i] = Map(13, f32, plus_one);
  s.split(i, 8);
  expect_mentions(s.str(), {"if io * 8 + ii < 13: B[io * 8 + ii] = A[io * 8 + ii] + 1.0"});
  EXPECT_THAT(s.str(), Not(HasSubstr("else")));
}

}  // namespace
}  // namespace lanewise::testing
