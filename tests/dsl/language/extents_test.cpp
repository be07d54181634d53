// Extents that only the run knows: from sizes with a constant bound, and from data.
#include <algorithm>

#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

TEST(BoundedExtents, EndALoopThatIndexesRegisters) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, f32, "A");
  for (const Expr& extent : {minimum(n, 4), n % 4, minimum(n + 2, 9) / 2}) {
    const ReduceAxis k = reduce_axis(extent);
    const Tensor least = compute({1}, [&](const Expr&) { return reduce_min(A(k), k); });
    Schedule s({A, least});
    s.cache_local(A, s.loops(least)[0]);
    expect_values(s, all(5), {.sizes = {{"n", 2}}, .inputs = {{"A", listed({5, 7})}}});
  }
}

TEST(BoundedExtents, KeepStoresInsideTheOutput) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, f32, "A");
  const Tensor B = compute({1, minimum(n, 6)}, [&](const Expr&, const Expr& j) { return A(j) + 1; });
  Schedule s({A, B});
  const auto [i, j] = s.loops<2>(B);
  s.reverse(s.split(j, 2)[0]);
  s.cache_write(B, i);
  for (const int64_t size : {1, 3, 9})
    expect_values(s, counting_from(1), {.sizes = {{"n", size}}, .inputs = {{"A", counting_from(0)}}});
}

/// The second row is masked off, and its length would take hours.
class UntakenRow : public ::testing::Test {
 protected:
  [[nodiscard]] Expr has_any(const Expr& i) const { return sum(mask(i, few), few) > 0; }
  static Expr count_to(const Expr& extent) {
    const ReduceAxis k = reduce_axis(extent);
    return sum(k + 1, k);
  }
  void expect_rows(int64_t columns, double wanted,
                   const std::function<Expr(const Expr&, const Expr&)>& element) {
    expect_values(Schedule({mask, length, compute({2, columns}, element)}),
                  [&](int64_t n) { return n < columns ? wanted : 0; },
                  {.inputs = {{"mask", listed({1, 1, 1, 0, 0, 0})}, {"length", listed({4, 0x1p46})}}});
  }

  Tensor mask = placeholder({2, 3}, i32, "mask"), length = placeholder({2}, i64, "length");
  ReduceAxis few = reduce_axis(3);
};

TEST_F(UntakenRow, IsSkippedByAReductionThatElementsShare) {
  for (const int64_t columns : {1, 3}) {
    expect_rows(columns, 10,
                [&](const Expr& i, const Expr&) { return select(has_any(i), count_to(length(i)), 0); });
    expect_rows(columns, 10, [&](const Expr& i, const Expr&) {
      return select(!has_any(i), 0, count_to(minimum(length(i), int64_t{1} << 45)));
    });
  }
}

TEST_F(UntakenRow, IsSkippedWhereTheConditionDiffersByElement) {
  expect_rows(3, 10, [&](const Expr& i, const Expr& j) {
    return select(sum(mask(i, few) * (j + 1), few) > 0, count_to(length(i)), 0);
  });
}

TEST_F(UntakenRow, IsSkippedInsideAReductionThatRunsWithTheCondition) {
  expect_rows(1, 10 + 15 + 21, [&](const Expr& i, const Expr&) {
    return select(has_any(i), sum(count_to(length(i) + few), few), 0);
  });
}

}  // namespace
}  // namespace lanewise::testing
