#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

/// A product in blocks of `tile` x `tile`, with both operands in shared memory at the loop that it returns.
Loop stage_operands(Matmul& m, int64_t tile, int64_t depth, SharedLayout layout = {}) {
  Schedule& s = m.s;
  const auto [i, j, k] = s.loops<3>(m.C);
  const auto [bi, ti, ii] = s.split(i, {infer, tile / 4, 4});
  const auto [bj, tj, jj] = s.split(j, {infer, tile / 4, 4});
  const auto [ko, ki] = s.split(k, depth);
  s.reorder(bi, bj, ti, tj, ko, ki, ii, jj);
  s.bind_thread(s.fuse(bi, bj), block_x);
  s.bind_thread(s.fuse(ti, tj), thread_x);
  s.cache_shared(m.A, ko, {.layout = layout});
  s.cache_shared(m.B, ko, {.layout = layout});
  return ko;
}

TEST(Pipeline, MayBeDeeperThanItsLoop) {
  for (const int64_t depth : {0, 5, 8, 16, 24, 32, 41}) {
    for (const Expr& extent : {Expr(depth), size_var("k")}) {
      Matmul m(8, 12, extent);
      m.s.pipeline(stage_operands(m, 8, 8), 4);
      expect_values(m.s, all(static_cast<double>(depth)),
                    {.sizes = {{"k", depth}},
                     .runners = depth == 5 || depth == 41 ? default_runners() : interpreters(),
                     .inputs = {{"A", all(1)}, {"B", all(1)}}});
    }
  }
}

TEST(Pipeline, UsesAsynchronousCopiesWhereTheMachineHasThem) {
  Matmul m(16, 16, 64);
  m.s.pipeline(stage_operands(m, 16, 8), 3);
  EXPECT_GT(count_statements<ir::AsyncCopy>(lowered(m.s, "cuda:sm_90").launches[0].body), 0);
  EXPECT_EQ(count_statements<ir::AsyncCopy>(lowered(m.s, "rocm:gfx900").launches[0].body), 0);
  EXPECT_EQ(tile_elements(lowered(m.s), "B", shared), 3 * 8 * 16);
}

TEST(Pipeline, RingsNestAtAnyDepthsAndInsideOtherLoops) {
  for (const int outer : {1, 2, 3}) {
    for (const int inner : {1, 2, 5}) {
      for (const bool unrolled : {false, true}) {
        auto [A, B, C, s] = Matmul(6, 8, 21);
        const auto [i, j, k] = s.loops<3>(C);
        const auto [ko, ki] = s.split(k, 4);
        s.bind_thread(j, thread_x);
        s.cache_local(s.cache_shared(A, ko), ki);
        s.cache_local(s.cache_shared(B, ko), ki);
        if (unrolled) s.unroll(ki);
        s.pipeline(ko, outer);
        s.pipeline(ki, inner);
        expect_correct(s, {.runners = interpreters()});
      }
    }
  }
}

TEST(Pipeline, AFillTooLongForRegistersStaysALoop) {
  for (const int buffers : {2, 3}) {
    auto [A, S, s, i, k] = RowReduction(2, 1001);
    const auto [tile, term] = s.split(k, 201);
    s.bind_thread(i, thread_x);
    s.cache_shared(A, tile);
    s.pipeline(tile, buffers);
    EXPECT_LT(count_statements<ir::Store>(lowered(s, "rocm:gfx900").launches[0].body), 20);
    expect_correct(s);
  }
}

TEST(Pipeline, ASharedRingMayFeedAnother) {
  auto [A, S, s, i, k] = RowReduction(8, 100);
  const auto [slab, tile, term] = s.split(k, {infer, 3, 4});
  s.bind_thread(i, thread_x);
  s.cache_shared(s.cache_shared(A, slab), tile);
  s.pipeline(slab, 2);
  s.pipeline(tile, 3);
  expect_correct(s);
}

TEST(Pipeline, NeverLoadsAheadWhatTheLoopItselfWrites) {
  // Step t adds the row that the step before it left behind: first the preload, then rows 0 to 4.
  const Tensor preload = placeholder({4}, i32, "preload"), rows = placeholder({6, 4}, i32, "rows");
  const Tensor tile = compute(
      {6, 4}, [&](const auto& t, const auto& j) { return select(t == 0, preload(j), rows(t - 1, j)); },
      "tile");
  const ReduceAxis t = reduce_axis(6, "t");
  const Tensor total = compute({4}, [&](const auto& j) { return sum(tile(t, j), t); }, "total");
  Schedule s({preload, rows, total});
  const auto [j, step] = s.loops<2>(total);
  s.bind_thread(j, thread_x);
  s.compute_at(tile, step, {shared});
  s.cache_local(tile, step);
  s.pipeline(step, 2);
  expect_values(s, counting_from(140, 5), {.inputs = {{"preload", all(100)}, {"rows", counting_from(0)}}});
}

TEST(Pipeline, MayRunOverAProductOfRunTimeSizes) {
  const Expr l = size_var("l"), m = size_var("m"), n = size_var("n");
  const Tensor A = placeholder({l, m, n}, f32, "A");
  const ReduceAxis p = reduce_axis(l), q = reduce_axis(m), r = reduce_axis(n);
  const Tensor total = compute({}, [&] { return sum(A(p, q, r), {p, q, r}); }, "total");
  Schedule s({A, total});
  const Loop term = s.fuse(s.loops(total));
  s.cache_shared(A, term);
  s.pipeline(term, 4);
  for (const Placement placement : {Placement::packed, Placement::strided})
    expect_correct(
        s, {.sizes = {{"l", 3}, {"m", 2}, {"n", 4}}, .runners = interpreters(), .placement = placement});
}

TEST(Pipeline, Refusals) {
  Matmul m(8, 8, 8);
  Schedule& s = m.s;
  const Loop j = s.loops(m.C)[1];
  expect_refusal(s, [&] { s.pipeline(j, 2); }, {"pipeline(j", "nothing is cached at j", "cache_shared"});
  s.cache_shared(m.B, j);
  expect_refusal(s, [&] { s.pipeline(j, 0); }, {"1 to 16 buffers, not 0"});
  expect_refusal(s, [&] { s.pipeline(j, 17); }, {"1 to 16 buffers, not 17"});
  s.pipeline(j, 2);
  expect_refusal(s, [&] { s.bind_thread(j, thread_x); }, {"j is pipelined"});
  expect_correct(s);
}

TEST(SharedMemory, TooMuchIsABuildErrorThatListsTheBuffers) {
  Matmul m(128, 128, 128);
  const Loop ko = stage_operands(m, 128, 64, plain);
  Schedule deep = m.s;
  deep.pipeline(ko, 4);
  expect_error<BuildError>([&] { build(deep, "cuda:sm_90"); },
                           {"262144 bytes of shared memory", "sm_90 allows 232448",
                            "A_shared: 131072 bytes, 4 pipeline buffers of f32[128, 64]",
                            "B_shared: 131072 bytes, 4 pipeline buffers of f32[64, 128]"});
  EXPECT_EQ(ir::shared_bytes(lowered(m.s).launches[0]), 65536);
  expect_correct(m.s, {.runners = {devices(DeviceKind::cuda).empty() ? "host:sm_90" : "cuda"}});
}

}  // namespace
}  // namespace lanewise::testing
