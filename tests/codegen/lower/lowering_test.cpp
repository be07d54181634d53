// What is scheduled is what runs: vectors, registers, tiles and barriers.
#include "benchmarks/sgemm_schedule.h"
#include "ir/support/limits.h"
#include "tests/support/examples.h"
#include "tests/support/hand_launch.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

TEST(Sgemm, IsRightAtAnySize) {
  expect_correct(sgemm_schedule(1, 1, 1));
  expect_correct(sgemm_schedule(127, 65, 33));
  expect_correct(sgemm_schedule(256, 256, 256));
}

TEST(Sgemm, IsRightWithRunTimeSizesAndAnyPlacement) {
  const Schedule s = sgemm_schedule(size_var("m"), size_var("n"), size_var("k"));
  expect_correct(s, {.sizes = {{"m", 130}, {"n", 12}, {"k", 20}}});
  expect_correct(s, {.sizes = {{"m", 5}, {"n", 7}, {"k", 9}}, .runners = interpreters()});
  expect_correct(
      s, {.sizes = {{"m", 5}, {"n", 7}, {"k", 9}}, .runners = {"host"}, .placement = Placement::strided});
}

TEST(Sgemm, HasItsVectorsBeforeAnyOptimiserRuns) {
  const Schedule s = sgemm_schedule(256, 256, 256);
  for (const char* target : {"cuda:sm_90", "rocm:gfx900"}) {
    const std::string llvm = build(s, target).source("llvm");
    expect_mentions(llvm, {"load <4 x float>", "store <4 x float>", "@llvm.fma.v4f32", "align 16"});
    EXPECT_EQ(count_lines(llvm, "load float"), 0);
  }
  expect_mentions(build(s, "opencl:intel").source("opencl"), {"float4"});
  const ir::Program program = lowered(s, "rocm:gfx900");
  for (const char* operand : {"A", "B"}) {
    EXPECT_EQ(access_bytes(program, operand, false), std::set{16});
    EXPECT_EQ(access_bytes(program, operand, false, shared), std::set{16});
  }
  EXPECT_EQ(access_bytes(program, "C", true), std::set{16});
}

TEST(RegisterTiles, StayInRegistersWithOrWithoutUnroll) {
  for (const bool unrolled : {false, true}) {
    auto [A, B, C, s] = Matmul(64, 64, 16);
    const auto [i, j, k] = s.loops<3>(C);
    const auto [ti, ii] = s.split(i, 8);
    const auto [tj, jj] = s.split(j, 8);
    s.reorder(ti, tj, k, ii, jj);
    s.bind_thread(s.fuse(ti, tj), thread_x);
    if (unrolled) s.unroll(ii);
    if (unrolled) s.unroll(jj);
    const Kernel cuda = build(s, "cuda:sm_90"), rocm = build(s, "rocm:gfx900");
    EXPECT_EQ(count_lines(cuda.source("llvm"), "alloca"), 0);
    EXPECT_EQ(count_lines(cuda.source("asm"), ".local"), 0);
    EXPECT_EQ(rocm.resources()[0].spill_bytes, 0);
    expect_correct(s);
  }
}

TEST(Transpose, IsRightInEachLayout) {
  for (const SharedLayout layout : {SharedLayout{}, plain, padded(1), swizzled()}) {
    expect_values(tiled_transpose(65, 33, layout), [](int64_t n) { return n % 33 * 65 + n / 33; },
                  {.inputs = {{"A", counting_from(0)}}});
    expect_correct(tiled_transpose(1024, 1024, layout),
                   {.runners = {best_target()}, .inputs = {{"A", counting_from(0)}}});
  }
  expect_correct(tiled_transpose(1, 1));
}

TEST(Vectors, SurviveALaterSplitAndOnlyATrueTailIsScalar) {
  for (const int64_t count : {256, 255, 1}) {
    auto [A, B, s, i] = Map(count, f32, plus_one);
    const auto [outer, vector] = s.split(i, 4);
    s.vectorize(vector);
    s.split(outer, 5);
    const std::set<int> widths = count == 256 ? std::set{16} : count == 1 ? std::set{4} : std::set{4, 16};
    EXPECT_EQ(access_bytes(lowered(s), "A", false), widths);
    EXPECT_EQ(access_bytes(lowered(s), "B", true), widths);
    expect_values(s, counting_from(1), {.inputs = {{"A", counting_from(0)}}});
  }
}

TEST(Vectors, SurviveARunTimeLength) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, bf16, "A"), B = placeholder({n}, bf16, "B");
  const Tensor C = compute({n}, [&](const auto& i) { return cast(A(i) + B(i), bf16); }, "C");
  Schedule s({A, B, C});
  spread(s, s.loops(C)[0], 32, 8);
  const ir::Program program = lowered(s);
  EXPECT_EQ(access_bytes(program, "A", false), (std::set{2, 16}));
  EXPECT_EQ(access_bytes(program, "C", true), (std::set{2, 16}));
  for (const int64_t extra : {0, 3}) {
    EXPECT_EQ(ir::evaluate(program.condition, [&](const ir::Expr&) { return (1 << 24) + extra; }), 1);
    expect_correct(s, {.sizes = {{"n", 512 + extra}}});
  }
}

TEST(Indices, HaveThirtyTwoBitsWhileARunTimeArrayIsFarFromTheirLimit) {
  const Expr m = size_var("m"), n = size_var("n");
  const Tensor A = placeholder({m, n}, f32, "A");
  const Tensor B =
      compute({m, n - 6}, [&](const Expr& i, const Expr& j) { return A(i, j) + A(i, j + 6); }, "B");
  Schedule stencil({A, B});
  spread(stencil, stencil.fuse(stencil.loops(B)), 128);
  for (const Schedule& s : {stencil, tiled_transpose(m, n)}) {
    const ir::Program program = lowered(s);
    const auto takes_side = [&](int64_t side) {
      return ir::evaluate(program.condition, [&](const ir::Expr&) { return side; }) != 0;
    };
    EXPECT_EQ(program.launches[0].index_bits, 32);
    EXPECT_TRUE(takes_side(16384));
    EXPECT_FALSE(takes_side(46344));  // the first multiple of 4 whose square is past 2^31
  }
}

TEST(Vectors, EachNarrowingHasAReason) {
  const Tensor A = placeholder({64}, f32, "A");
  const Tensor B = compute({32}, [&](const auto& i) { return A(2 * i); }, "B");
  Schedule s({A, B});
  spread(s, s.loops(B)[0], 4, 4);
  const std::vector<ir::Narrowing> notes = lowered(s).launches[0].narrowings;
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_EQ(notes[0].buffer->tensor, "A");
  EXPECT_EQ(notes[0].reason, "its lanes are 2 elements apart");
}

TEST(Barriers, AllThreadsReachTheOneBetweenTwoGuardedParts) {
  const Tensor A = placeholder({40}, i32, "A");
  const Tensor B = compute({40}, [&](const auto& i) { return A(39 - i); }, "B");
  Schedule s({A, B});
  spread(s, s.loops(B)[0], 64);
  s.cache_shared(A, s.loops(B)[1]);
  const ir::Stmt body = lowered(s).launches[0].body;
  EXPECT_EQ(count_statements<ir::Barrier>(body), 1);
  EXPECT_TRUE(std::ranges::any_of(ir::statements(body), ir::as<ir::Barrier>));
  expect_values(s, counting_from(39, -1), {.inputs = {{"A", counting_from(0)}}});
}

TEST(Barriers, GuardTilesThatOtherThreadsReadAndThenRefill) {
  const Tensor A = placeholder({3, 8, 8}, i32, "A");
  const Tensor T =
      compute({3, 8, 8}, [&](const auto& b, const auto& i, const auto& j) { return A(b, j, i); }, "T");
  const Tensor U = compute(
      {3, 8, 8},
      [&](const auto& b, const auto& i, const auto& j) {
        return select(i < 4, T(b, i, j), -T(b, 11 - i, 7 - j));
      },
      "U");
  const Tensor V =
      compute({3, 8, 8}, [&](const auto& b, const auto& i, const auto& j) { return U(b, j, i); }, "V");
  const auto wanted = [](int64_t n) {
    const int64_t row = n / 8 % 8, column = n % 8;
    return column < 4 ? n : -(n / 64 * 64 + (7 - row) * 8 + 11 - column);
  };
  for (const bool tiles_are_reused : {false, true}) {
    Schedule s({A, V});
    const auto [b, i, j] = s.loops<3>(V);
    if (!tiles_are_reused) s.bind_thread(b, block_x);
    s.bind_thread(s.fuse(i, j), thread_x);
    s.compute_at(U, b);
    s.compute_at(T, b);
    s.cache_shared(A, b);
    expect_values(s, wanted, {.inputs = {{"A", counting_from(0)}}});
  }
}

TEST(Forwarding, NeverSkipsAStoreThatDependsOnData) {
  // Too many sums for registers, so they are zeroed, updated and read back in memory, all in one straight
  // line.
  auto [A, S, s, i, k] =
      RowReduction(ir::limits::register_tile + 1, 1,
                   [](const Expr& x, const ReduceAxes& axes) { return sum(select(x > 0, x, 0), axes); });
  s.reorder(k, i);
  s.unroll(i);
  expect_values(s, listed({2, 0}), {.runners = {"simulate:host"}, .inputs = {{"A", listed({2, -2})}}});
}

TEST(SharedTiles, MayBeReadAtIndicesThatFloatsGive) {
  const Tensor A = placeholder({4, 64}, f32, "A");
  const auto stretched = [&](const Expr& i, const Expr& j) {
    return A(i, clamp(cast(cast(j, f32) * 0.5, i32), 0, 63));
  };
  const Tensor B = compute({4, 64}, stretched, "B");
  Schedule s({A, B});
  const auto [i, j] = s.loops<2>(B);
  s.bind_thread(j, thread_x);
  s.cache_shared(A, i);
  expect_values(s, [](int64_t n) { return n / 64 * 64 + n % 64 / 2; }, {.inputs = {{"A", counting_from(0)}}});
}

TEST(Blocks, OneWhoseSizeOverflowsIsRefusedLikeAnyOther) {
  auto [A, B, C, s] = Matmul(4, 4, 4);
  const auto [i, j, k] = s.loops<3>(C);
  const auto [tile, row] = s.split(i, int64_t{1} << 33);
  s.persistent(tile);
  s.bind_thread(row, thread_y);
  s.bind_thread(s.split(j, int64_t{1} << 31)[1], thread_x);
  expect_error<BuildError>([&schedule = s] { build(schedule, "host"); },
                           {"2147483648 x 8589934592 x 1", "allows 1024"});
}

}  // namespace
}  // namespace lanewise::testing
