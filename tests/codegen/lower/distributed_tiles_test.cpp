// Stages that feed each other through the registers of a wave or a warpgroup.
#include <fmt/format.h>

#include <random>

#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/findings.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

void expect_exact(const Schedule& s, const Runners& runners = {"simulate:host:sm_90", "host:sm_90"}) {
  expect_correct(s, {.runners = with_matrix_devices(runners), .tolerance = 0});
}

/// Every distinct pair of fragments in the machines' tables.
const Runners wave_machines = {"simulate:host:sm_80", "simulate:host:gfx942", "simulate:host:gfx950",
                               "simulate:host:gfx1100", "simulate:host:gfx1201"};

struct Tiles {
  ThreadAxis axis = warpgroup;
  int64_t groups = 2, rows = 64, columns = 64;
};
constexpr Tiles in_waves = {warp, 2, 16, 32};

/// S = Q times K transposed, for a later stage to take from the accumulators.
struct Scores {
  int64_t m, n, depth;
  DType type = bf16;
  Tensor Q = placeholder({m, depth}, type, "Q"), K = placeholder({n, depth}, type, "K");
  ReduceAxis d = reduce_axis(depth, "d"), j = reduce_axis(n, "j");
  Tensor S = compute({m, n}, [this](Expr row, Expr column) { return sum(Q(row, d) * K(column, d), d); }, "S");

  struct Loops {
    Loop block, step, rows;
  };

  /// The reader's first loop walks the rows of S, and its last the columns.
  Loops tile(Schedule& s, const Tensor& reader, const Tiles& tiles) const {
    const std::vector<Loop> loops = s.loops(reader);
    const auto [block, group, rows] = s.split(loops[0], {infer, tiles.groups, tiles.rows});
    const auto [step, columns] = s.split(loops.back(), tiles.columns);
    std::vector<Loop> order = {block, group, step, rows};
    order.insert(order.end(), loops.begin() + 1, loops.end() - 1);
    order.push_back(columns);
    s.reorder(order);
    s.bind_thread(block, block_x);
    s.bind_thread(group, tiles.axis);
    return {block, step, rows};
  }

  void multiply_at(Schedule& s, const Loops& loops, Precision precision = Precision::exact) const {
    s.compute_at(S, loops.step, {local});
    s.tensorize(s.loops(S)[0], {precision});
    s.cache_shared(Q, loops.block);
    s.cache_shared(K, loops.step);
    s.pipeline(loops.step, 2);
  }
};

/// relu(Q K') V
Schedule chained(const Scores& in, int64_t width, const Tiles& tiles,
                 Precision precision = Precision::exact) {
  const Tensor V = placeholder({in.n, width}, in.type, "V");
  const Tensor P =
      compute({in.m, in.n}, [&](Expr i, Expr j) { return cast(maximum(in.S(i, j), 0), in.type); }, "P");
  const Tensor O =
      compute({in.m, width}, [&](Expr i, Expr e) { return sum(P(i, in.j) * V(in.j, e), in.j); }, "O");
  Schedule s({in.Q, in.K, V, O});
  const Scores::Loops loops = in.tile(s, O, tiles);
  s.compute_at(P, loops.step, {local});
  in.multiply_at(s, loops, precision);
  s.tensorize(loops.rows, {precision});
  s.cache_shared(V, loops.step);
  return s;
}

Schedule reduced(const Scores& in, const Tiles& tiles, const std::function<Expr(const Expr&)>& of_row) {
  const Tensor R = compute({in.m}, of_row, "R");
  Schedule s({in.Q, in.K, R});
  in.multiply_at(s, in.tile(s, R, tiles));
  return s;
}

TEST(DistributedTiles, AccumulatorsAreTheNextWgmmasOperand) {
  const Schedule s = chained({136, 200, 32}, 64, {});
  expect_exact(s);
  EXPECT_THAT(s.str(), HasSubstr("local P_local: bf16[64, 64]  # spread over a warpgroup"));
  const Kernel kernel = build(s, "cuda:sm_90");
  EXPECT_THAT(fall_backs_of(kernel), IsEmpty());
  EXPECT_THAT(kernel.source("asm"), HasSubstr("cp.async.bulk.tensor"));
  for (const char* detour : {"shfl", "st.shared", "ld.shared"})
    EXPECT_THAT(kernel.source("asm"), Not(HasSubstr(detour)));
}

TEST(DistributedTiles, ProductsChainInWavesOnEveryMachine) {
  const Schedule s = chained({40, 70, 32, f16}, 32, in_waves);
  expect_exact(s, wave_machines);
  expect_exact(s, {"host:gfx1100"});
  for (const auto& [target, shuffles] :
       {std::pair("cuda:sm_80", false), {"rocm:gfx942", false}, {"rocm:gfx1100", true}}) {
    const Kernel kernel = build(s, target);
    EXPECT_EQ(kernel.source("ir").find("shuffle") != std::string::npos, shuffles) << target;
    EXPECT_THAT(fall_backs_of(kernel), Not(::testing::Contains(HasSubstr("layout conversion")))) << target;
  }
}

TEST(DistributedTiles, FragmentsOfTf32AreConvertedByShuffles) {
  const Schedule s = chained({32, 32, 8, f32}, 16, in_waves, Precision::tf32);
  expect_exact(s, {"simulate:host:sm_80", "host:sm_80"});
  EXPECT_THAT(build(s, "cuda:sm_80").source("asm"), HasSubstr("shfl.sync.idx"));
}

TEST(DistributedTiles, ARowsMaximumCrossesLanesOnce) {
  const Scores in = {136, 200, 32};
  const Schedule s = reduced(in, {}, [&](Expr i) { return reduce_max(in.S(i, in.j) - 100, in.j); });
  expect_exact(s);
  const std::string code = build(s, "cuda:sm_90").source("ir");
  EXPECT_THAT(code, Not(HasSubstr("S_shared")));
  EXPECT_GT(code.find("shuffle_xor"), code.rfind("wgmma_wait"));
}

TEST(DistributedTiles, TuplesReduceAcrossTheirHolders) {
  const Scores in = {40, 70, 16, f16};
  const auto both = [&](Expr i) {
    return argmin(in.S(i, in.j), in.j) * 4096 + cast(sum(in.S(i, in.j), in.j), i64);
  };
  expect_exact(reduced(in, in_waves, both), wave_machines);
}

TEST(DistributedTiles, AColumnsSumCrossesWaves) {
  const Scores in = {100, 72, 16};
  const ReduceAxis i = reduce_axis(in.m, "i");
  const Tensor C = compute({in.n}, [&](Expr j) { return sum(in.S(i, j), i); }, "C");
  Schedule s({in.Q, in.K, C});
  const auto [block, columns] = s.split(s.loops(C)[0], 32);
  const auto [step, rows] = s.split(s.loops(C)[2], 64);
  const auto [only, group] = s.split(block, 1);
  s.reorder(step, columns);
  s.bind_thread(only, block_x);
  s.bind_thread(group, warpgroup);
  in.multiply_at(s, {step, step, rows});
  expect_exact(s, {"simulate:host:sm_90", "simulate:host:gfx942"});
}

TEST(DistributedTiles, ARowsResultIsBroadcastBack) {
  const Scores in = {72, 64, 16};
  const Tensor scale = placeholder({in.m}, f32, "scale");
  const Tensor twice = compute({in.m}, [&](Expr i) { return 2 * scale(i); }, "twice");
  const Tensor top = compute({in.m}, [&](Expr i) { return reduce_max(in.S(i, in.j), in.j); }, "top");
  const Tensor Y =
      compute({in.m, in.n}, [&](Expr i, Expr j) { return (in.S(i, j) - top(i)) * twice(i); }, "Y");
  for (const Tiles& tiles : {Tiles{}, Tiles{warp, 2, 16, 64}}) {
    Schedule s({in.Q, in.K, scale, Y});
    const Scores::Loops loops = in.tile(s, Y, tiles);
    s.compute_at(twice, loops.step, {local});
    s.compute_at(top, loops.step, {local});
    in.multiply_at(s, loops);
    expect_exact(s, {"simulate:host:sm_90", "simulate:host:gfx1100"});
    EXPECT_THAT(fall_backs_of(build(s, "cuda:sm_90")), IsEmpty());
  }
}

TEST(DistributedTiles, AnOperandIsDequantisedInRegisters) {
  const Tensor W = placeholder({72, 64}, u8, "W"), X = placeholder({24, 128}, bf16, "X"),
               scale = placeholder({72}, f32, "scale");
  const Tensor D = compute(
      {72, 128},
      [&](Expr i, Expr k) {
        return cast(cast((W(i, k / 2) >> cast(k % 2 * 4, u8)) & 15, f32) * scale(i), bf16);
      },
      "D");
  const ReduceAxis k = reduce_axis(128, "k");
  const Tensor Y = compute({24, 72}, [&](Expr t, Expr i) { return sum(X(t, k) * D(i, k), k); }, "Y");
  for (const bool is_inlined : {true, false}) {
    Schedule s({W, scale, X, Y});
    const auto [t, i, depth] = s.loops<3>(Y);
    const auto [block, group, rows] = s.split(i, {infer, 1, 64});
    const auto [step, terms] = s.split(depth, 64);
    s.reorder(block, group, step, t, rows, terms);
    s.bind_thread(block, block_x);
    s.bind_thread(group, warpgroup);
    is_inlined ? s.compute_inline(D) : s.compute_at(D, step, {local});
    s.tensorize(t);
    s.cache_shared(W, step);
    s.cache_shared(X, step);
    s.pipeline(step, 2);
    expect_exact(s);
    const Kernel kernel = build(s, "cuda:sm_90");
    EXPECT_THAT(fall_backs_of(kernel), IsEmpty());
    EXPECT_THAT(kernel.source("ir"), HasSubstr("tma_box(W"));
    EXPECT_THAT(kernel.source("asm"),
                ::testing::ContainsRegex("fence.proxy.async[^{]*mbarrier.arrive.shared"));
  }
}

TEST(DistributedTiles, WhatOtherWavesHoldGoesThroughSharedMemory) {
  const Scores in = {64, 64, 16};
  const Tensor Y = compute({64, 64}, [&](Expr i, Expr j) { return in.S(i, j) - 2 * in.S(63 - i, j); }, "Y");
  Schedule s({in.Q, in.K, Y});
  in.multiply_at(s, in.tile(s, Y, {warpgroup, 1}));
  expect_exact(s);
  EXPECT_THAT(fall_backs_of(build(s, "cuda:sm_90")),
              ::testing::Contains(HasSubstr("layout conversion: S passes through shared memory")));
}

TEST(DistributedTiles, RandomShapesAndTiles) {
  std::mt19937 random(14);
  const auto draw = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int trial = 0; trial < 12; ++trial) {
    const Scores in = {draw(1, 40), draw(1, 50), draw(1, 20), f16};
    const Tiles tiles = {trial % 4 == 3 ? warpgroup : warp, draw(1, 2), draw(1, 33), draw(1, 33)};
    SCOPED_TRACE(fmt::format("{} x {} x {} in {} tiles of {} x {}", in.m, in.n, in.depth, tiles.groups,
                             tiles.rows, tiles.columns));
    const Schedule s = trial % 3 == 0
                           ? reduced(in, tiles, [&](Expr i) { return argmax(in.S(i, in.j), in.j); })
                           : chained(in, draw(1, 20), tiles);
    expect_correct(s, {.runners = {wave_machines[trial % wave_machines.size()]}, .tolerance = 0});
  }
}

TEST(DistributedTiles, TotalsUnderARunTimeLoopAreRefused) {
  const Scores in = {54, 25, 16};
  const Expr width = size_var("width");
  const Tensor V = placeholder({in.n, width}, f32, "V");
  const Tensor O =
      compute({in.m, width}, [&](Expr i, Expr e) { return sum(in.S(i, in.j) * V(in.j, e), in.j); }, "O");
  Schedule s({in.Q, in.K, V, O});
  s.compute_at(in.S, in.tile(s, O, {warp, 1, 32, 64}).step, {local});
  s.tensorize(s.loops(in.S)[0]);
  expect_error<BuildError>([&] { build(s, "cuda:sm_90"); }, {"the totals of O", "constant extents"});
}

TEST(DistributedTiles, WhatNeedsAThreadsOwnTileIsRefused) {
  const Scores in = {64, 64, 16};
  const Tensor Y = compute({64, 64}, [&](Expr i, Expr j) { return in.S(i, j) + 1; }, "Y");
  Schedule s({in.Q, in.K, Y});
  const Scores::Loops loops = in.tile(s, Y, in_waves);
  in.multiply_at(s, loops);
  expect_error<ScheduleError>([&] { s.bind_thread(s.loops(Y).back(), lane); },
                              {"Y shares a register tile with a tensorized stage", "scope=shared"});
  expect_error<ScheduleError>([&] { s.cache_shared(in.S, loops.step); },
                              {"S is spread over the registers of several threads"});
  expect_error<ScheduleError>([&] { s.compute_at(in.S, loops.step, {local, true}); }, {"cannot slide"});
}

}  // namespace
}  // namespace lanewise::testing
