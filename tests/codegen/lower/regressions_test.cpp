// Schedules that the fuzzer found, each at its smallest.

#include <lanewise/lanewise.h>

#include <set>

#include "tests/support/correct.h"

namespace lanewise {
namespace {

using testing::expect_correct;
using testing::interpreters;

Tensor sum_of(const Tensor& x) {
  const ReduceAxis k = reduce_axis(x.shape()[0]);
  return compute({}, [&] { return sum(x(k), k); }, "total");
}

TEST(Regression, APipelineOfFewTripsStaysInsideItsRing) {
  for (const int length : {3, 8, 12}) {
    const Tensor A = placeholder({length}, i16, "A"), total = sum_of(A);
    Schedule s({A, total});
    const auto [outer, inner] = s.split(s.loops(total)[0], 4);
    s.cache_shared(A, outer);
    s.pipeline(outer, length == 12 ? 3 : 2);
    expect_correct(s, {.runners = interpreters()});
  }
}

TEST(Regression, APipelineLooksAheadThroughATableOfRegisters) {
  const Tensor A = placeholder({10}, f32, "A"), W = placeholder({20}, f32, "W");
  const Tensor total = sum_of(compute({20}, [&](Expr i) { return A(i / 2) * W(i); }, "product"));
  Schedule s({A, W, total});
  s.compute_inline(s.stages()[0]);
  const auto [outer, inner] = s.split(s.loops(total)[0], 4);
  s.cache_local(A, outer);
  s.cache_local(A, inner);
  s.cache_local(W, inner);
  s.pipeline(inner, 2);
  expect_correct(s, {.runners = interpreters()});
}

TEST(Regression, ALoopShorterThanARunTimeSizeCanBeFusedAndWrappedAround) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n, n}, f32, "A");
  const Tensor B = compute({n - 1, n - 1}, [&](Expr i, Expr j) { return A(i, j) + A(i + 1, j + 1); }, "B");
  const Tensor C = compute(B.shape(), [&](Expr i, Expr j) { return B((i + 3) % (n - 1), j); }, "C");
  Schedule s({A, C});
  s.fuse(s.loops(B));
  expect_correct(s, {.sizes = {{"n", 6}}, .runners = interpreters()});
}

TEST(Regression, InPlaceThroughSharedMemory) {
  for (const int shift : {0, 3}) {
    for (const bool caches_reads : {true, false}) {
      const Tensor A = placeholder({64}, f32, "A");
      const Tensor B = compute({64}, [&](Expr i) { return A((i + shift) % 64) + 1; }, "B");
      Schedule s({A, B}, {.in_place = {{B, A}}});
      const auto [outer, thread] = s.split(s.loops(B)[0], 16);
      s.bind_thread(thread, thread_x);
      if (caches_reads) s.cache_shared(A, outer);
      if (!caches_reads) s.cache_write(B, outer, {.scope = shared});
      expect_correct(s, {.runners = interpreters(), .in_place = true});
    }
  }
}

TEST(Regression, ARingThatWrapsWhileItWarmsUpHasNoRace) {
  const Tensor A = placeholder({80}, f32, "A");
  const Tensor twice = compute({80}, [&](Expr i) { return A(i) * 2; }, "twice");
  const Tensor C = compute({64}, [&](Expr i) { return twice(i) + twice(i + 7); }, "C");
  Schedule s({A, C});
  const auto [trip, thread] = s.split(s.loops(C)[0], 16);
  s.bind_thread(thread, thread_x);
  s.unroll(trip);
  s.compute_at(twice, trip, {.slide = true});
  expect_correct(s, {.runners = interpreters()});
}

TEST(Regression, NoRecipeTakesOverAReversedLoopThatWasFactored) {
  const Tensor A = placeholder({5, 20}, f32, "A");
  const ReduceAxis k = reduce_axis(20);
  const Tensor B = compute({5}, [&](Expr i) { return sum(A(i, k), k); }, "B");
  for (const int reversed : {0, 1}) {
    Schedule s({A, B});
    const auto loops = s.loops(B);
    s.reverse(loops[reversed]);
    s.rfactor(loops[1]);
    expect_correct(s, {.runners = interpreters()});
  }
}

TEST(Regression, SimplifyingDoesNotDependOnWhatWasBuiltBefore) {
  std::set<size_t> counts;
  for (int history = 0; history < 130; ++history) {
    const ir::Expr x = ir::loop_variable("x", 100);
    for (int n = 0; n < history; ++n) ir::loop_variable("unrelated", 2);
    const ir::Expr y = ir::loop_variable("y", 8);
    counts.insert(ir::conjuncts(ir::lt(x, 23) && ir::lt(x, y)).size());
  }
  EXPECT_EQ(counts.size(), 1);
}

}  // namespace
}  // namespace lanewise
