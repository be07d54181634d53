// What tensorize and persistent accept, and the recipe that uses them.
#include <fmt/format.h>

#include <cmath>

#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

struct Tensorize : ::testing::Test {
  Tensor a = placeholder({16, 16}, f16, "A"), b = placeholder({16, 16}, f16, "B");

  /// Tensorizes the whole of `element`, after `prepare`, and expects a refusal that leaves the schedule
  /// alone.
  void expect_refused(const std::function<Expr(const Expr&, const Expr&, const ReduceAxis&)>& element,
                      const std::string& phrase,
                      const std::function<void(Schedule&, const std::vector<Loop>&)>& prepare = {},
                      size_t at = 0) {
    const ReduceAxis k = reduce_axis(16, "k");
    const Tensor c = compute({16, 16}, [&](const Expr& i, const Expr& j) { return element(i, j, k); }, "C");
    Schedule s({a, b, c});
    if (prepare) prepare(s, s.loops(c));
    const std::string before = s.str();
    expect_error<ScheduleError>([&] { s.tensorize(s.loops(c)[at]); }, {"tensorize(", phrase});
    EXPECT_EQ(s.str(), before);
  }

  void expect_refused_after(const std::function<void(Schedule&, const std::vector<Loop>&)>& prepare,
                            size_t at, const std::string& phrase) {
    expect_refused([&](auto& i, auto& j, auto& k) { return sum(a(i, k) * b(k, j), k); }, phrase, prepare, at);
  }
};

TEST_F(Tensorize, NamesTheFirstMismatchOfTheCompute) {
  expect_refused([&](auto& i, auto& j, auto&) { return a(i, j) * b(i, j); }, "C has no reduction");
  expect_refused([&](auto& i, auto& j, auto& k) { return reduce_max(a(i, k) * b(k, j), k); }, "reduces by");
  expect_refused([&](auto& i, auto& j, auto& k) { return sum(a(i, k) + b(k, j), k); }, "is not a product");
  expect_refused([&](auto& i, auto& j, auto& k) { return sum(a(i, k) * cast(b(k, j), bf16), k); },
                 "one factor is f16 and the other bf16");
  expect_refused([&](auto& i, auto& j, auto& k) { return sum(a(i, k) * b((i + j) % 16, k), k); },
                 "both factors change with i");
  expect_refused([&](auto& i, auto& j, auto& k) { return sum(select(k <= i + j, a(i, k) * b(k, j), 0), k); },
                 "differs between both the rows and the columns");
  expect_refused([&](auto& i, auto& j, auto& k) { return sum(cast(a(i, k), i64) * cast(b(k, j), i64), k); },
                 "cast both factors to i32");
}

TEST_F(Tensorize, NamesTheFirstMismatchOfTheLoops) {
  using Loops = std::vector<Loop>;
  expect_refused_after([](Schedule& s, const Loops& l) { s.reorder(l[2], l[0], l[1]); }, 1,
                       "none of those loops is a reduction");
  expect_refused_after([](Schedule& s, const Loops& l) { s.bind_thread(l[1], warp); }, 0,
                       "j cannot be bound inside it");
  expect_refused_after([](Schedule& s, const Loops& l) { s.bind_thread(l[0], thread_x); }, 1,
                       "bind it to warp");
  expect_refused_after([&](Schedule& s, const Loops& l) { s.cache_shared(a, l[1]); }, 0,
                       "j can have nothing attached");
  expect_refused_after([&](Schedule& s, const Loops& l) { s.cache_local(a, l[0]); }, 1,
                       "keeps fragments of its own");
}

TEST_F(Tensorize, IsPrintedAndReplayed) {
  const Arguments arguments = matmul(256, 256, 64, {f32});
  const Schedule s = tensorized(arguments, {.persistent = 2, .precision = Precision::split});
  expect_mentions(s.str(), {"in tensorized_wave(32, 32, 32):", "in whole_wave(32, 32):"});
  expect_mentions(s.trace().str(),
                  {"s.tensorize(i2, precision=\"split\")", "s.persistent(i0_j0, cluster=2)"});
  Schedule again(arguments);
  again.replay(Trace::from_json(s.trace().to_json()));
  EXPECT_EQ(build(again, "cuda:sm_80").source("ir"), build(s, "cuda:sm_80").source("ir"));
}

TEST(Persistent, VisitsEveryTileOnceWithFewerBlocks) {
  for (const bool fused : {false, true}) {
    for (const int64_t rows : {16, 48, 75}) {
      const Tensor x = placeholder({2, rows, size_var("n")}, i32, "x");
      const Tensor y = compute(
          x.shape(), [&](const Expr& b, const Expr& i, const Expr& j) { return x(b, i, j) + 1; }, "y");
      Schedule s({x, y});
      const auto [b, i, j] = s.loops<3>(y);
      const auto [jo, ji] = s.split(j, 2);
      s.bind_thread(ji, thread_x);
      if (!fused) {
        s.bind_thread(b, block_z);
        s.bind_thread(i, block_y);
      }
      s.persistent(fused ? s.fuse(b, i, jo) : jo, {.cluster = rows > 16 ? 2 : 1});
      expect_correct(s, {.sizes = {{"n", 141}}});
      EXPECT_THAT(build(s, "cuda:sm_90").source("ir"), HasSubstr("for trip in"));
    }
  }
}

TEST(Persistent, RefusesWhatBlocksCannotShare) {
  const Arguments arguments = matmul(64, 64, 64);
  Schedule s(arguments);
  const std::vector<Loop> loops = s.loops(std::get<Tensor>(arguments.back()));
  expect_error<ScheduleError>([&] { s.persistent(loops[2]); }, {"persistent(k)", "rfactor"});
  expect_error<ScheduleError>([&] { s.persistent(loops[0], {3}); }, {"1 or 2 blocks, not 3"});
  s.bind_thread(loops[0], block_x);
  expect_error<ScheduleError>([&] { s.persistent(loops[1]); }, {"i is already bound to block_x"});
}

TEST(MatrixRecipe, UsesTheBestInstructionsOfEachMachine) {
  const auto assembly = [](const MatmulOptions& options, const char* target,
                           Precision precision = Precision::exact) {
    return build(matmul(4096, 4096, 4096, options), target, {precision}).source("asm");
  };
  expect_mentions(assembly({.type = bf16, .output = bf16}, "cuda:sm_90"),
                  {"m64n256k16", "cp.async.bulk.tensor", "setmaxnreg"});
  expect_mentions(assembly({f32}, "cuda:sm_90", Precision::split), {"wgmma", "bf16.bf16"});
  expect_mentions(assembly({f32}, "cuda:sm_90", Precision::tf32),
                  {"k8.f32.tf32.tf32", "cp.async.bulk.tensor"});
  expect_mentions(assembly({i8}, "cuda:sm_90"), {"k32.s32.s8.s8", "cp.async.bulk.tensor"});
  expect_mentions(assembly({f16}, "cuda:sm_80"), {"mma.sync", "ldmatrix"});
  expect_mentions(assembly({i8}, "rocm:gfx942"), {"v_mfma_i32"});
  expect_mentions(assembly({bf16}, "rocm:gfx1201"), {"v_wmma"});
  EXPECT_THAT(assembly({f16}, "rocm:gfx900"), Not(HasSubstr("mfma")));
}

TEST(MatrixRecipe, TheReportCountsMatrixWorkAndFindsNothingAmiss) {
  for (const char* target : {"cuda:sm_90", "cuda:sm_80"}) {
    const Kernel kernel = build(matmul(4096, 4096, 4096, {.type = bf16, .output = bf16}), target);
    const Report report = kernel.report();
    EXPECT_NEAR(report.matrix_operations / (2 * std::pow(4096, 3)), 1, 0.05);
    EXPECT_NEAR(*report.roofline_seconds * kernel.machine().matrix_flops / report.matrix_operations, 1, 0.01);
    EXPECT_EQ(report.spill_bytes.value_or(0), 0);
    for (const AccessReport& access : report.accesses) EXPECT_EQ(access.bank_ways, 1) << access.buffer;
  }
}

TEST(MatrixRecipe, IsRightForOddSkinnyAndDeepShapes) {
  for (const std::string& target : with_matrix_devices({"host:sm_90", "host:sm_80", "host:gfx942"})) {
    for (const auto& [m, n, k] : {std::array{67, 45, 83}, {16, 200, 64}, {200, 9, 40}, {16, 16, 9000}}) {
      for (const DType type : {bf16, i8, f32}) {
        SCOPED_TRACE(fmt::format("{} x {} x {} of {} on {}", m, n, k, name_of(type), target));
        const Schedule s = auto_schedule(
            matmul(m, n, k, {.type = type, .b_transposed = m == 200, .output = type == i8 ? i32 : f32}),
            target, {Precision::split});
        EXPECT_THAT(s.trace().str(), HasSubstr("tensorize"));
        expect_correct(s, {.runners = {target}});
      }
    }
  }
}

TEST(MatrixRecipe, TakesBatchesRunTimeSizesAndConvolutions) {
  const Expr batch = size_var("batch"), length = size_var("length");
  const Tensor q = placeholder({batch, length, 64}, f16, "q"),
               key = placeholder({batch, length, 64}, f16, "key");
  const ReduceAxis d = reduce_axis(64, "d"), r = reduce_axis(3, "r"), c = reduce_axis(32, "c");
  const Tensor scores = compute(
      {batch, length, length},
      [&](const Expr& n, const Expr& i, const Expr& j) {
        return cast(sum(q(n, i, d) * key(n, j, d), d), f16);
      },
      "scores");
  const Tensor x = placeholder({2, 66, 32}, bf16, "x"), w = placeholder({3, 32, 24}, bf16, "w");
  const Tensor y = compute(
      {2, 64, 24},
      [&](const Expr& n, const Expr& i, const Expr& o) { return sum(x(n, i + r, c) * w(r, c, o), {r, c}); },
      "y");
  for (const std::string& target : with_matrix_devices({"host:sm_90", "host:gfx1100"})) {
    for (const Arguments& arguments : {Arguments{q, key, scores}, Arguments{x, w, y}}) {
      const Schedule s = auto_schedule(arguments, target);
      EXPECT_THAT(s.trace().str(), HasSubstr("tensorize"));
      expect_correct(s, {.sizes = {{"batch", 2}, {"length", 40}}, .runners = {target}});
    }
  }
}

}  // namespace
}  // namespace lanewise::testing
