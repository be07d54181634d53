// split, fuse, reorder, reverse, unroll, vectorize and bind_thread.
#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

const CheckOptions& quickly() {
  static const CheckOptions options = {.runners = interpreters()};
  return options;
}

TEST(Split, EachNestedSplitKeepsItsOwnGuard) {
  for (const bool vectorized : {false, true}) {
    auto [A, B, s, i] = Map(18, i32, plus_one);
    const auto [outer, inner] = s.split(i, 3);
    const auto [middle, four] = s.split(inner, 4);
    s.reorder(middle, four, outer);
    if (vectorized) s.vectorize(four);
    expect_values(s, counting_from(1), {.inputs = {{"A", counting_from(0)}}});
  }
}

TEST(Split, ANestedSplitOfASumCountsEachTermOnce) {
  auto [A, S, s, i, k] = RowReduction(2, 18);
  s.split(s.split(k, 3)[1], 4);
  expect_values(s, all(18), {.inputs = {{"A", all(1)}}});
}

TEST(Split, InfersAFactorInAnyPlace) {
  for (const auto& factors : std::vector<std::vector<int64_t>>{
           {infer, 3, 2}, {3, infer, 2}, {3, 2, infer}, {4, 3, 2}, {infer, 1}, {infer, 100}, {100, infer}}) {
    auto [A, B, s, i] = Map(23, i32, plus_one);
    EXPECT_EQ(s.split(i, factors).size(), factors.size());
    expect_correct(s, quickly());
  }
}

TEST(Split, InfersAnInnerFactorFromARunTimeSize) {
  auto [A, B, s, i] = Map(size_var("n"), i32, plus_one);
  s.bind_thread(s.split(i, {4, infer})[0], thread_x);
  for (const int64_t n : {0, 1, 5, 23}) expect_correct(s, {.sizes = {{"n", n}}, .runners = interpreters()});
}

TEST(Split, RefusesBadFactors) {
  Map map(24, f32, plus_one);
  const auto refused = [&](const std::vector<int64_t>& factors, const std::string& reason) {
    expect_refusal(map.s, [&] { map.s.split(map.i, factors); }, {"split(i): ", reason, "# <--- here"});
  };
  refused({infer, 0}, "at least 1, not 0");
  refused({infer, -4}, "at least 1, not -4");
  refused({infer, infer}, "only one factor can be inferred");
  refused({24}, "at least two factors");
  refused({4, 5}, "cover 20 iterations, but the loop has 24");
  refused({infer, 1 << 30, 1 << 30}, "multiply to more than");
  expect_refusal(map.s, [&] { map.s.split(map.i, -1); }, {"at least 1, not -1"});
  spread(map.s, map.i, 2, 4);
  expect_correct(map.s, quickly());
}

TEST(Handles, AStaleOneSaysWhatBecameOfIt) {
  Matmul m(8, 8, 8);
  const auto loops = m.s.loops<3>(m.C);
  m.s.fuse(loops[0], loops[1]);
  m.s.split(loops[2], 2);
  expect_refusal(m.s, [&] { m.s.unroll(loops[0]); }, {"unroll(i)", "no longer exists", "fused into i_j"});
  expect_refusal(m.s, [&] { m.s.unroll(loops[2]); }, {"unroll(k)", "split into ko, ki"});
  expect_correct(m.s, quickly());
}

TEST(Handles, BelongToOneScheduleAndItsCopies) {
  Map map(8, f32, plus_one);
  Schedule other({map.A, map.B}), copy = map.s;
  expect_refusal(other, [&] { other.unroll(map.i); }, {"another schedule"});
  expect_refusal(other, [&] { other.unroll(Loop{}); }, {"another schedule"});
  const Loop inner = copy.split(map.i, 2)[1];
  map.s.split(map.i, 4);
  expect_refusal(map.s, [&] { map.s.unroll(inner); }, {"another schedule"});
  expect_mentions(copy.str(), {"for ii in range(2)"});
  expect_mentions(map.s.str(), {"for ii in range(4)"});
}

TEST(Handles, AreOfferedOnlyForStages) {
  const Matmul m(8, 8, 8);
  expect_error<ScheduleError>([&] { return m.s.loops(m.A); }, {"loops(A)", "it is an input"});
  expect_error<ScheduleError>([&] { return m.s.loops(placeholder({1}, f32, "X")); }, {"X is not a part"});
  expect_error<ScheduleError>([&] { return m.s.loops<2>(m.C); }, {"C has 3 loops (i, j, k), not 2"});
}

TEST(Fuse, UndoesASplit) {
  auto [A, B, s, i] = Map(24, f32, plus_one);
  const auto [outer, inner] = s.split(i, 4);
  s.fuse(outer, inner);
  EXPECT_EQ(s.str(), "for io_ii in range(24):\n  B[io_ii] = A[io_ii] + 1.0\n");
}

TEST(Fuse, TakesRunTimeExtents) {
  auto [A, B, C, s] = Matmul(size_var("m"), size_var("n"), 3);
  const auto [i, j, k] = s.loops<3>(C);
  spread(s, s.fuse(i, j), 8, 2);
  expect_correct(s, {.sizes = {{"m", 5}, {"n", 7}}});
  expect_correct(s, {.sizes = {{"m", 5}, {"n", 0}}, .runners = interpreters()});
}

TEST(Fuse, RefusesLoopsThatAreNotNeighboursOfOneKind) {
  Matmul m(8, 8, 8);
  Schedule& s = m.s;
  const auto loops = s.loops<3>(m.C);
  const Loop &i = loops[0], &j = loops[1], &k = loops[2];
  expect_refusal(s, [&] { s.fuse(j, i); }, {"fuse(j, i)", "i is not directly inside j", "reorder"});
  expect_refusal(s, [&] { s.fuse(j, k); }, {"j is parallel, and k is a reduction"});
  expect_refusal(s, [&] { s.fuse(i, i); }, {"i is named twice"});
  expect_refusal(s, [&] { s.fuse(std::vector<Loop>{}); }, {"no loop was given"});
  s.cache_shared(m.A, i);
  expect_refusal(s, [&] { s.fuse(i, j); }, {"A_shared is attached at i"});
  s.unroll(j);
  expect_refusal(s, [&] { s.split(j, 2); }, {"j is already unrolled", "reshape loops first"});
}

TEST(Reorder, PermutesOnlyTheNamedLoops) {
  auto [A, B, C, s] = Matmul(3, 4, 5);
  const auto [i, j, k] = s.loops<3>(C);
  s.reorder(k, i);
  EXPECT_EQ(s.loops(C), (std::vector{k, j, i}));
  expect_correct(s);
}

TEST(Reorder, AcrossADependentBoundGivesAGuardedRectangle) {
  const Tensor A = placeholder({10, 10}, i32, "A");
  const auto up_to_diagonal = [&](const auto& i) {
    const ReduceAxis j = reduce_axis(i + 1, "j");
    return sum(A(i, j), j);
  };
  const Tensor L = compute({10}, up_to_diagonal, "L");
  Schedule s({A, L});
  const auto [i, j] = s.loops<2>(L);
  const auto [io, ii] = s.split(i, 4);
  const auto [jo, ji] = s.split(j, 4);
  s.reorder(jo, ii);
  expect_values(s, counting_from(1), {.inputs = {{"A", all(1)}}});
}

TEST(Reorder, RefusesLoopsOfTwoStages) {
  const Map map(8, f32, plus_one);
  const Tensor C = compute({8}, [&](const auto& j) { return map.B(j) * 2; }, "C");
  Schedule s({map.A, C});
  expect_refusal(s, [&] { s.reorder(s.loops(map.B)[0], s.loops(C)[0]); }, {"a loop of B", "a loop of C"});
}

TEST(Reverse, RunsALoopBackwardsAndRefusesARecurrence) {
  const Tensor X = placeholder({5, 37}, f32, "X");
  const ReduceAxis k = reduce_axis(37);
  const Tensor S = compute({5}, [&](const Expr& i) { return sum(X(i, k), k); }, "S");
  Schedule s({X, S});
  const auto [outer, inner] = s.split(s.loops(S)[1], 8);
  s.reverse(outer);
  s.cache_local(X, outer);
  s.pipeline(outer, 2);
  expect_mentions(s.str(), {"-ko * 8"});
  expect_correct(s);
  const Loop reversed = outer;
  expect_error<ScheduleError>([&] { s.split(reversed, 2); }, {"ko is reversed"});

  const Tensor scan = recurrence(
      {37}, f32, [&](const Tensor& self, const Expr& i) { return select(i > 0, self(i - 1), 0) + X(0, i); },
      "scan");
  Schedule ordered({X, scan});
  expect_error<ScheduleError>([&] { ordered.reverse(ordered.loops(scan)[0]); },
                              {"reverse(i)", "needs the ones before it"});
}

TEST(Marks, NeedAConstantExtent) {
  Map map(size_var("n"), f32, plus_one);
  Schedule& s = map.s;
  expect_refusal(s, [&] { s.unroll(map.i); }, {"unroll(i)", "constant extent, not n", "split it"});
  expect_refusal(s, [&] { s.vectorize(map.i); }, {"vectorize(i)", "constant extent"});
  expect_refusal(s, [&] { s.bind_thread(map.i, thread_x); }, {"bind_thread(i", "constant extent"});
  s.bind_thread(map.i, block_z);
  expect_refusal(s, [&] { s.vectorize(map.i); }, {"already bound to block_z"});
  expect_correct(s, {.sizes = {{"n", 5}}});
}

TEST(Vectorize, TakesAnyWidthAndAnyPlaceInTheNest) {
  for (const int64_t width : {1, 2, 3, 5, 8, 16, 64}) {
    auto [A, B, s, i] = Map(131, f32, plus_one);
    const auto [outer, inner] = s.split(i, width);
    if (width % 2 == 1) s.reorder(inner, outer);
    s.vectorize(inner);
    expect_correct(s, {.runners = {"simulate:host", "host"}});
  }
}

TEST(BindThread, RefusesTwoNestedLoopsOnOneAxis) {
  const Tensor A = placeholder({8, 8}, f32, "A");
  const Tensor B = compute({8, 8}, [&](const auto& i, const auto& j) { return A(i, j); }, "B");
  Schedule s({A, B});
  const auto loops = s.loops<2>(B);
  s.bind_thread(loops[0], thread_x);
  expect_refusal(
      s, [&] { s.bind_thread(loops[1], thread_x); },
      {"bind_thread(j", "i is already bound to thread_x", "fuse them", "for j in range(8):  # <--- here"});
  s.cache_shared(A, loops[0]);  // the same threads still fill a tile together
  expect_values(s, counting_from(0), {.inputs = {{"A", counting_from(0)}}});
}

TEST(BindThread, TakesAllSixAxes) {
  const Tensor A = placeholder({5, 7, 9}, i16, "A");
  const Tensor B = compute(
      {5, 7, 9}, [&](const auto& i, const auto& j, const auto& k) { return A(i, j, k) + i - k; }, "B");
  Schedule s({A, B});
  const auto axes = {std::pair(block_x, thread_z), {block_z, thread_x}, {block_y, thread_y}};
  const std::vector<Loop> loops = s.loops(B);
  for (size_t d = 0; d < 3; ++d) {
    const auto [block, thread] = s.split(loops[d], 2 + static_cast<int64_t>(d));
    s.bind_thread(block, axes.begin()[d].first);
    s.bind_thread(thread, axes.begin()[d].second);
  }
  expect_correct(s);
}

TEST(BindThread, LanesWarpsAndWarpgroupsAreSizedByTheMachine) {
  auto [A, B, s, i] = Map(1500, f32, plus_one);
  const auto [block, group, wave, thread] = s.split(i, {infer, 2, 3, 100});
  s.bind_thread(block, block_x);
  s.bind_thread(group, warpgroup);
  s.bind_thread(wave, warp);
  s.bind_thread(thread, lane);
  EXPECT_EQ(lowered(s, "cuda:sm_90").launches[0].block, (std::array{32, 4, 2}));
  EXPECT_EQ(lowered(s, "rocm:gfx942").launches[0].block, (std::array{64, 4, 2}));
  expect_correct(s);
}

TEST(BindThread, RefusesTwoWaysOfCountingTheSameThreads) {
  Map map(1024, f32, plus_one);
  Schedule& s = map.s;
  const auto loops = s.split(map.i, {2, 8, 64});
  s.bind_thread(loops[1], warp);
  expect_refusal(s, [&] { s.bind_thread(loops[2], thread_x); }, {"both thread_x and warp"});
  expect_refusal(s, [&] { s.bind_thread(loops[0], warpgroup); }, {"8 iterations", "4 warps"});
}

TEST(BindThread, ABlockThatTheMachineLacksIsABuildError) {
  Map map(2048, f32, plus_one);
  map.s.bind_thread(map.i, thread_x);
  expect_error<BuildError>([&] { build(map.s, "cuda:sm_80"); },
                           {"bind_thread(i, thread_x)", "2048 x 1 x 1", "sm_80 allows 1024"});
}

}  // namespace
}  // namespace lanewise::testing
