// Schedules that the fuzzer found, each at its smallest.

#include <lanewise/lanewise.h>

#include <set>

#include "tests/support/correct.h"
#include "tests/support/errors.h"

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

// PoCL's optimiser gets this one wrong.
TEST(Regression, ABarrierMayStandInALoopWithNoTrips) {
  const Tensor A = placeholder({11, 8}, f32, "A");
  const auto convolve = [&](const Tensor& self, Expr i, Expr j) {
    const ReduceAxis k = reduce_axis(j);
    const Expr total = A(i, j) + sum(self(i, j - k - 1) * A(i, j - k), k);
    return total - 8 * floor(total / 8);
  };
  const Tensor X = recurrence({8, 8}, f32, convolve, "X");
  const auto from_the_end = [&](Expr i, Expr j) {
    const ReduceAxis k = reduce_axis(j);
    return X(i, 7 - j) + sum(X(i, 7 - k), k);
  };
  const Tensor B = compute({8, 2}, from_the_end, "B");
  Schedule s({A, B});
  const auto k = s.split(s.loops(X)[2], {infer, 4, 2});
  const Tensor partial = s.rfactor(s.split(s.loops(B)[2], {infer, 1, 2})[1]);
  const auto [i, j, parts] = s.loops<3>(B);
  const auto [outer, thread, inner] = s.split(parts, {infer, 32, 4});
  const auto [io, ii] = s.split(i, 8);
  s.reorder(io, j, thread, outer, inner, ii);
  s.bind_thread(j, block_x);
  s.bind_thread(thread, thread_y);
  s.compute_at(partial, outer);
  s.compute_at(X, j);
  s.split(s.loops(X)[1], 3);
  const Loop trip = s.split(k[1], 4)[0];
  s.cache_shared(A, trip);
  s.pipeline(trip, 2);
  expect_correct(s, {.runners = testing::compiled_targets()});
}

TEST(Regression, NoIndexOrExtentComesFromAWindowThatIsStillFilling) {
  const Tensor A = placeholder({14}, i32, "A"), table = placeholder({8}, i32, "table");
  for (const bool is_extent : {false, true}) {
    const auto look_up = [&](Expr i) {
      const Expr place = (A(i) + A(i + 2)) % 8;
      const ReduceAxis k = reduce_axis(place);
      return is_extent ? sum(table(k), k) : table(place);
    };
    const Tensor found = compute({12}, look_up, "found");
    const Tensor B = compute({11}, [&](Expr i) { return found(i) - found(i + 1); }, "B");
    for (const bool slide : {false, true}) {
      Schedule s({A, table, B});
      const Loop i = s.loops(B)[0];
      s.compute_at(found, i, {.scope = local, .slide = slide});
      s.cache_local(A, i, {.slide = true});
      expect_correct(s, {.runners = interpreters()});
    }
  }
}

TEST(Regression, ATermOfOneFactorIsNoProductOfMatrices) {
  const Tensor A = placeholder({32}, i8, "A");
  const ReduceAxis k = reduce_axis(32);
  const Tensor B = compute({16}, [&](Expr i) { return sum(select(i % 3 > 0, A(k), -2), k); }, "B");
  const Schedule s({A, B});
  expect_correct(s, {.runners = interpreters()});
  for (const Finding& finding : build(s, "cuda:sm_90").report().findings)
    EXPECT_EQ(finding.problem.find("matrix"), std::string::npos) << finding.problem;
}

size_t loops_over(const std::string& axis, const Schedule& s) {
  const std::string text = s.str();
  size_t count = 0;
  for (size_t at = 0; (at = text.find("for " + axis, at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST(Regression, AReductionIsNotGuardedByItsOwnResult) {
  const Tensor A = placeholder({4, 8}, f32, "A"), length = placeholder({4}, i32, "length");
  const ReduceAxis row = reduce_axis(4, "row");
  const auto least_of_rows = [&](Expr i) {
    const ReduceAxis k = reduce_axis(length(row), "k");
    const Expr place = cast(argmin(A(row, minimum(k, 7)), k), f32);
    return reduce_min(select(A(i, row) > 1 && place <= 2, A(i, row), place), row);
  };
  const Schedule s({A, length, compute({4}, least_of_rows, "B")});
  EXPECT_LE(loops_over("k", s), 2) << s;
  expect_correct(s, {.runners = interpreters()});
}

TEST(Regression, NestedConditionsOnUnboundedReductionsGuardEachOnce) {
  constexpr int depth = 6;
  const Tensor A = placeholder({8}, i32, "A"), length = placeholder({4, depth}, i32, "length");
  const auto first_positive_total = [&](Expr i) {
    Expr found = 0;
    for (int n = depth - 1; n >= 0; --n) {
      const ReduceAxis k = reduce_axis(length(i, n), "k");
      const Expr total = sum(A(minimum(k, 7)), k);
      found = select(total > 0, total, found);
    }
    return found;
  };
  const Schedule s({A, length, compute({4}, first_positive_total, "B")});
  EXPECT_LE(loops_over("k", s), depth) << s;
  expect_correct(s, {.runners = interpreters()});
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

TEST(Regression, ARecurrenceInRegistersReadsBackByAKnownDistance) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, i32, "A");
  const auto element = [&](const Tensor& self, Expr j, Expr k) {
    const ReduceAxis r = reduce_axis(k, "r");
    return A(k) + sum(self(j, k - r - 1) * A(k - r), r);
  };
  const Tensor T = recurrence({2, n % 9}, i32, element, "T", {.axis = 1});
  Schedule s({A, T});
  const auto [j, k, r] = s.loops<3>(T);
  s.cache_write(T, j, {local});
  testing::expect_error<ScheduleError>([&, r = r] { s.split(r, {2, infer}); },
                                       {"how far back it reads", "scope=shared"});
  s.split(r, 2);
  expect_correct(s, {.sizes = {{"n", 8}}});
}

TEST(Regression, ACacheInOneLaunchLeavesTheFixedLoadsOfAnother) {
  const Tensor A = placeholder({8}, f32, "A"), places = placeholder({4}, i32, "places");
  const Tensor B = compute({4}, [&](Expr i) { return A(clamp(places(i), 0, 7)); }, "B");
  const Tensor C = compute({4}, [&](Expr i) { return places(i) + 1; }, "C");
  Schedule s({A, places, B, C});
  s.cache_local(A, s.loops(B)[0]);
  s.cache_local(places, s.loops(C)[0]);
  expect_correct(s);
}

TEST(Regression, AStencilMayReadAReductionOfRankZero) {
  const Tensor A = placeholder({4, 1}, f32, "A"), W = placeholder({5}, f32, "W"), total = sum_of(W);
  const Tensor B = compute({4, 1}, [&](Expr i, Expr j) { return A(i, j) * total(); }, "B");
  const Tensor C = compute({2, 1}, [&](Expr i, Expr j) { return B(i, j) + B(i + 1, j) + B(i + 2, j); }, "C");
  expect_correct(auto_schedule({A, W, C}, "cuda:sm_90"));
}

}  // namespace
}  // namespace lanewise
