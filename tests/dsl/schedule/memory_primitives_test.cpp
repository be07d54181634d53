// cache_shared, cache_local and cache_write.
#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

/// B[i] = the sum of A[i + r] over `taps` values of r.
Schedule moving_sum(const Expr& count, int64_t taps, DType type = i32) {
  const Tensor A = placeholder({count + (taps - 1)}, type, "A");
  const ReduceAxis r = reduce_axis(taps, "r");
  return Schedule({A, compute({count}, [&](const auto& i) { return sum(A(i + r), r); }, "B")});
}

TEST(CacheWrite, StoresNoMoreThanTheTensorInEitherOrderOfSteps) {
  for (const Space scope : {local, shared}) {
    for (const bool cache_first : {false, true}) {
      const Tensor B = compute({21}, [](const auto& i) { return cast(i, i32); }, "B");
      Schedule s({B});
      const Loop i = s.loops(B)[0];
      if (cache_first) s.cache_write(B, i, {scope});
      const Loop outer = s.split(i, 8)[0];
      if (!cache_first) s.cache_write(B, outer, {scope});
      expect_values(s, counting_from(0));
    }
  }
}

TEST(CacheWrite, FollowsNestedSplitsThatDoNotDivide) {
  for (const bool cache_first : {false, true}) {
    auto [A, B, s, i] = Map(60, f16, [](const Expr& x) { return x; });
    const auto [outer, inner] = s.split(i, 30);
    if (cache_first) s.cache_local(A, outer);
    const Loop middle = s.split(inner, 16)[0];
    if (!cache_first) s.cache_shared(A, outer);
    s.cache_write(B, middle);
    expect_values(s, counting_from(0), {.inputs = {{"A", counting_from(0)}}});
  }
}

TEST(CacheWrite, InSharedMemoryTurnsScatteredStoresIntoVectors) {
  const Tensor A = placeholder({40, 24}, f32, "A");
  const Tensor B = compute({24, 40}, [&](const auto& i, const auto& j) { return A(j, i); }, "B");
  Schedule s({A, B});
  const auto [i, j] = s.loops<2>(B);
  const auto [bi, ti] = s.split(i, 16);
  const auto [bj, tj] = s.split(j, 16);
  s.reorder(bi, bj, tj, ti);
  const Loop block = s.fuse(bi, bj);
  s.bind_thread(block, block_x);
  s.bind_thread(ti, thread_x);
  s.cache_write(B, block, {shared});
  EXPECT_EQ(access_bytes(lowered(s), "B", true), std::set{16});
  expect_correct(s);
}

TEST(CacheWrite, Refusals) {
  Matmul m(8, 60, 8);
  Schedule& s = m.s;
  const auto loops = s.loops<3>(m.C);
  expect_refusal(s, [&] { s.cache_write(m.C, loops[2]); },
                 {"cache_write(C, k)", "not finished until the reduction is", "choose a loop outside it"});
  expect_refusal(s, [&] { s.cache_write(m.A, loops[0]); }, {"A has no loops: it is an input"});
  expect_refusal(s, [&] { s.cache_write(m.C, loops[0], {Space::global}); }, {"local or shared"});
  const auto parts = s.split(loops[1], 4);
  s.reorder(parts[1], parts[0]);
  expect_refusal(s, [&] { s.cache_write(m.C, parts[1], {shared}); }, {"do not fill a box", "scope=local"});
  s.cache_write(m.C, parts[1]);
  expect_refusal(s, [&] { s.cache_write(m.C, loops[0]); }, {"already has a write cache"});
  expect_correct(s);
}

TEST(CacheShared, PaddingAddsNothingToAReduction) {
  const auto expect = [](const RowReduction::Reduce& reduce, double input, double wanted) {
    auto [A, S, s, i, k] = RowReduction(50, 50, reduce);
    const auto [block, thread] = s.split(i, 64);
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
    s.cache_shared(A, s.split(k, 64)[0]);
    expect_values(s, all(wanted), {.inputs = {{"A", all(input)}}});
  };
  expect(reduce_max, -2, -2);
  expect(prod, -1, 1);
  expect([](const Expr& x, const ReduceAxes& k) { return sum(exp(x), k); }, 0, 50);
  expect([](const Expr& x, const ReduceAxes& k) { return reduce_min(x + x, k); }, 3, 6);
}

TEST(CacheShared, PaddingTimesInfinityIsNoTerm) {
  const Tensor A = placeholder({5}, f32, "A"), W = placeholder({8}, f32, "W");
  const ReduceAxis k = reduce_axis(5, "k");
  const Tensor S = compute({}, [&] { return sum(A(k) * W(k), k); }, "S");
  Schedule s({A, W, S});
  const Loop outer = s.split(s.loops(S)[0], 8)[0];
  s.cache_shared(A, outer);
  s.cache_local(W, outer);
  expect_values(s, all(5), {.inputs = {{"A", all(1)}, {"W", listed({1, 1, 1, 1, 1, inf, inf, inf})}}});
}

TEST(CacheShared, EvaluatesAnElementwiseComputeInPlace) {
  const Tensor A = placeholder({37}, f32, "A");
  const Tensor P = compute({39}, [&](const auto& i) { return select(1 <= i && i < 38, A(i - 1), -1); }, "P");
  const Tensor B = compute({37}, [&](const auto& i) { return P(i) + P(i + 1) + P(i + 2); }, "B");
  Schedule s({A, B});
  spread(s, s.loops(B)[0], 16);
  s.cache_shared(P, s.loops(B)[0]);
  EXPECT_EQ(lowered(s).launches.size(), 1U);
  expect_refusal(s, [&] { s.compute_inline(P); }, {"P is cached"});
  expect_values(s, [](int64_t n) { return n == 0 || n == 36 ? 1 : 3; }, {.inputs = {{"A", all(1)}}});
}

TEST(CacheShared, StoresItsDimensionsInAnyOrderAndLayout) {
  const Tensor A = placeholder({3, 5, 12}, i16, "A");
  const Tensor B = compute(
      {3, 5, 12}, [&](const auto& i, const auto& j, const auto& k) { return A(2 - i, j, 11 - k); }, "B");
  std::vector<int> order = {0, 1, 2};
  do {
    for (const SharedLayout layout : {SharedLayout{}, plain, padded(3), swizzled(1), swizzled(4)}) {
      Schedule s({A, B});
      const auto [block, rest] = s.split(s.loops(B)[0], 2);
      s.bind_thread(s.loops(B)[3], thread_x);
      s.cache_shared(A, block, {.order = order, .layout = layout});
      expect_correct(s, {.runners = interpreters()});
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(CacheShared, HoldsAWholeTableForAGather) {
  const Tensor T = placeholder({10}, f32, "T"), I = placeholder({50}, i32, "I");
  const Tensor B =
      compute({50}, [&](const auto& i) { return select(0 <= I(i) && I(i) < 10, T(I(i)), -1); }, "B");
  Schedule s({T, I, B});
  spread(s, s.loops(B)[0], 8, 2);
  const Loop block = s.loops(B)[0];
  expect_refusal(s, [&] { s.cache_local(T, block); }, {"depends on data", "use shared memory"});
  s.cache_shared(T, block);
  expect_values(s, listed({-1, 10, 19, -1, -1}),
                {.inputs = {{"T", counting_from(10)}, {"I", listed({-1, 0, 9, 10, 2e9})}}});
}

TEST(CacheShared, ServesATensorThatIndexesItself) {
  const Tensor A = placeholder({50}, i32, "A");
  const Tensor B = compute({50}, [&](const auto& i) { return A(clamp(A(i), 0, 49)); }, "B");
  Schedule s({A, B});
  spread(s, s.loops(B)[0], 8);
  s.cache_shared(A, s.loops(B)[0]);
  expect_values(s, counting_from(0), {.inputs = {{"A", counting_from(49, -1)}}});
}

TEST(CacheShared, Refusals) {
  Matmul m(8, 8, size_var("n"));
  Schedule& s = m.s;
  const auto loops = s.loops<3>(m.C);
  const Loop &j = loops[1], &k = loops[2];
  expect_refusal(
      s, [&] { s.cache_shared(m.A, j); },
      {"cache_shared(A, j)", "no constant size along dimension 1", "split the loop", "# <--- here"});
  expect_refusal(s, [&] { s.cache_local(m.A, j); }, {"A is read along k", "only at run time"});
  expect_refusal(s, [&] { s.cache_shared(m.C, k); }, {"C is written under k", "cache_write"});
  expect_refusal(s, [&] { s.cache_shared(m.A, k, {.order = {0, 0}}); }, {"(0, 0)", "2 dimensions of A"});
  expect_refusal(s, [&] { s.cache_shared(m.A, k, {.layout = padded(-1)}); }, {"padding", "not -1"});
  expect_refusal(s, [&] { s.cache_shared(m.A, k, {.layout = swizzled(3)}); }, {"power of two", "not 3"});
  expect_refusal(s, [&] { s.cache_shared(m.A, k, {.layout = {SharedLayout::Kind::tma_swizzled}}); },
                 {"only tensorize"});
  const auto parts = s.split(k, 4);
  const Tensor copy = s.cache_local(m.A, parts[0]);
  expect_refusal(s, [&] { s.cache_local(m.A, parts[0]); }, {"A_local already holds A"});
  expect_refusal(s, [&] { s.cache_local(copy, j); }, {"A_local exists only under ko"});
  expect_refusal(s, [&] { s.cache_shared(copy, parts[1]); }, {"in registers", "cache A itself"});
  expect_error<DefinitionError>([&] { copy(0, 0); }, {"A_local is a schedule's copy"});
  expect_correct(s, {.sizes = {{"n", 6}}});
}

TEST(CacheShared, RefusesATensorThatNothingThereReads) {
  const Map map(8, f32, plus_one);
  const Tensor C = compute({8}, [&](const auto& i) { return map.B(i) * 2; }, "C");
  Schedule s({map.A, C});
  expect_refusal(s, [&] { s.cache_shared(map.A, s.loops(C)[0]); }, {"nothing under i reads A"});
}

TEST(CacheLocal, HasOneEntryForEachDistinctOffset) {
  Schedule window = moving_sum(64, 7);
  const Loop thread = window.split(window.loops(window.stages()[0])[0], 8)[0];
  window.bind_thread(thread, thread_x);
  window.cache_local(window.tensors()[0], thread);
  expect_mentions(window.str(), {"local A_local: i32[14]"});
  expect_correct(window);

  auto [A, B, s, i] = Map(128, f32, plus_one);
  const auto [block, far, spaced, near] = s.split(i, {1, 2, 16, 4});
  s.bind_thread(spaced, thread_x);
  s.cache_local(A, block);  // outside the thread loop, so each thread takes its own share
  expect_mentions(s.str(), {"local A_local: f32[8]"});
  expect_correct(s);
}

TEST(CacheLocal, PastTheLimitOfRegistersIsABuildError) {
  Map map(4096, f32, plus_one);
  map.s.cache_local(map.A, map.s.split(map.i, 2048)[0]);
  expect_error<BuildError>([&] { build(map.s, "host"); },
                           {"A_local", "[2048]", "limit of 1024", "further in"});
}

TEST(Sliding, RegistersLoadOnlyTheNewElement) {
  Schedule s = moving_sum(size_var("n"), 5);
  const auto [thread, step] = s.split(s.loops(s.stages()[0])[0], {4, infer});
  s.bind_thread(thread, thread_x);
  s.cache_local(s.tensors()[0], step, {.slide = true});
  const ir::Exprs reads = ir::loads_in(lowered(s).launches[0].body);
  EXPECT_EQ(std::ranges::count(reads, Space::global, [](const ir::Expr& e) { return e->buffer->space; }), 1);
  expect_values(s, counting_from(10, 5), {.sizes = {{"n", 23}}, .inputs = {{"A", counting_from(0)}}});
}

TEST(Sliding, ARingInSharedMemoryTakesAnyStepAndWidth) {
  for (const int64_t threads : {1, 3, 4, 5}) {
    for (const int64_t taps : {2, 4, 7, 9}) {
      for (const bool unrolled : {false, true}) {
        Schedule s = moving_sum(61, taps, i64);
        const auto [i, r] = s.loops<2>(s.stages()[0]);
        const auto [step, thread] = s.split(i, threads);
        s.bind_thread(thread, thread_x);
        s.cache_shared(s.tensors()[0], step, {.slide = true});
        if (unrolled) s.unroll(step);
        if (unrolled) s.unroll(r);
        expect_correct(s, {.runners = {"simulate:host"}, .inputs = {{"A", counting_from(0)}}});
      }
    }
  }
}

TEST(Sliding, RunsBackwardsToo) {
  const Tensor A = placeholder({30}, f32, "A");
  const Tensor B =
      compute({26}, [&](const auto& i) { return A(25 - i) - 2 * A(27 - i) + 3 * A(29 - i); }, "B");
  for (const Space space : {local, shared}) {
    Schedule s({A, B});
    const Loop i = s.loops(B)[0];
    space == local ? s.cache_local(A, i, {.slide = true}) : s.cache_shared(A, i, {.slide = true});
    expect_correct(s);
  }
}

TEST(Sliding, ACacheThatLostItsReadersLeavesItsLoopFree) {
  auto [A, S, s, i, k] = RowReduction(4, 3);
  s.cache_shared(A, i, {.slide = true});
  s.rfactor(k);
  s.reorder(s.loops(S)[1], i);
  s.bind_thread(i, thread_x);
  expect_values(s, counting_from(3, 9), {.inputs = {{"A", counting_from(0)}}});
}

TEST(Sliding, NeedsASerialLoopAndAnEvenStep) {
  const Tensor A = placeholder({9, 9}, f32, "A");
  const Tensor B = compute({8}, [&](const auto& i) { return A(i, i) + A(i + 1, i + 1); }, "B");
  Schedule diagonal({A, B});
  expect_refusal(diagonal, [&] { diagonal.cache_local(A, diagonal.loops(B)[0], {.slide = true}); },
                 {"must move along one dimension"});

  Schedule s = moving_sum(16, 3);
  const Loop i = s.loops(s.stages()[0])[0];
  s.cache_shared(s.tensors()[0], i, {.slide = true});
  expect_refusal(s, [&] { s.bind_thread(i, block_x); }, {"A slides along i", "serial or unrolled"});
  expect_refusal(s, [&] { s.pipeline(i, 2); }, {"not pipelined"});
}

}  // namespace
}  // namespace lanewise::testing
