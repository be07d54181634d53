// tensorize where each wave has its own instructions.
#include <fmt/format.h>

#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Runners wave_runners() {
  return with_matrix_devices(
      {"simulate:host:sm_80", "simulate:host:gfx942", "simulate:host:gfx1100", "host:sm_80"});
}

void expect_right(const Schedule& s, CheckOptions options = {}) {
  options.runners = wave_runners();
  expect_correct(s, options);
}

double one(int64_t /*position*/) { return 1; }

TEST(MatrixWaves, EveryTypeAndOperandOrder) {
  for (const DType type : {f16, bf16, i8}) {
    for (int order = 0; order < 4; ++order) {
      SCOPED_TRACE(fmt::format("{} in order {}", name_of(type), order));
      expect_right(tensorized(
          matmul(64, 32, 64, {type, (order & 1) != 0, (order & 2) != 0, order == 3 && type == bf16})));
    }
  }
}

TEST(MatrixWaves, EveryMachineWithInstructionsCompilesThemAndAgreesWithItsTable) {
  for (const std::string& target : target_names()) {
    if (!target.starts_with("cuda:") && !target.starts_with("rocm:")) continue;
    for (const MatrixInstruction& instruction : machine_of(target).matrix_instructions) {
      if (instruction.issuer != ir::Scope::wave) continue;
      SCOPED_TRACE(target + " " + instruction.name);
      const Schedule s = tensorized(
          matmul(16, 16, 70, {instruction.a.type}),
          {.down = 1, .rows = 16, .columns = 16, .depth = instruction.k, .precision = Precision::tf32});
      const Kernel kernel = build(s, target);
      EXPECT_THAT(kernel.source("ir"), HasSubstr(instruction.name));
      EXPECT_THAT(kernel.source("asm"), ::testing::ContainsRegex("mma\\.sync|v_mfma|v_wmma"));
      expect_correct(s, {.runners = {"simulate:" + target}});
    }
  }
}

TEST(MatrixWaves, RemaindersAreNotDropped) {
  const CheckOptions ones = {.inputs = {{"A", one}, {"B", one}}};
  expect_right(tensorized(matmul(32, 32, 40), {.rows = 16, .columns = 16, .depth = 16}), ones);
  expect_right(tensorized(matmul(32, 56, 40),
                          {.down = 1, .across = 3, .rows = 16, .columns = 8, .depth = 16, .buffers = 0}),
               ones);
}

TEST(MatrixWaves, ABoxThatIsNoMultipleOfTheInstructionIsPadded) {
  expect_right(tensorized(matmul(24, 32, 32), {.rows = 8, .columns = 16, .depth = 16}));
  expect_right(tensorized(matmul(23, 21, 29), {.rows = 5, .columns = 19, .depth = 7}));
}

TEST(MatrixWaves, EdgesAndAnEpilogueAreOneKernel) {
  const Schedule s = tensorized(matmul(3, 100, 72, {.output = f16}), {.down = 1, .across = 2, .rows = 16});
  expect_right(s);
  const Kernel kernel = build(s, "cuda:sm_80");
  EXPECT_EQ(kernel.program().launches.size(), 1);
  expect_mentions(kernel.source("asm"),
                  {"mma.sync.aligned.m16n8k16", "ldmatrix.sync.aligned.m8n8.x4.trans", "cp.async"});
  EXPECT_THAT(kernel.source("asm"), Not(HasSubstr("fma.")));
}

TEST(MatrixWaves, RunTimeSizesAndAnyPlacement) {
  const Schedule s = tensorized(
      matmul(size_var("m"), size_var("n"), size_var("k"), {.type = bf16, .output = f32}), {.buffers = 3});
  expect_right(s, {.sizes = {{"m", 70}, {"n", 40}, {"k", 104}}});
  expect_right(s, {.sizes = {{"m", 5}, {"n", 33}, {"k", 35}}});
  expect_right(s, {.sizes = {{"m", 5}, {"n", 3}, {"k", 0}}});
  expect_right(s, {.sizes = {{"m", 16}, {"n", 16}, {"k", 16}}, .placement = Placement::strided});
}

TEST(MatrixWaves, TermsPastTheReductionsEndAreMaskedEvenIfInfinite) {
  const Tensor a = placeholder({16, 32}, f16, "A"), b = placeholder({32, 16}, f16, "B");
  const auto k = reduce_axis(20, "k");
  const Tensor c =
      compute({16, 16}, [&](const Expr& i, const Expr& j) { return sum(a(i, k) * b(k, j), k); }, "C");
  expect_right(tensorized({a, b, c}, {.down = 1, .rows = 16, .columns = 16, .depth = 16}),
               {.inputs = {{"A", [](int64_t n) { return n % 32 < 20 ? 1.0 : INFINITY; }},
                           {"B", [](int64_t n) { return n / 16 < 20 ? 2.0 : NAN; }}}});
}

TEST(MatrixWaves, BatchesAndSeveralBoxesForEachWave) {
  const Tensor a = placeholder({3, 40, 48}, f16, "A"), b = placeholder({3, 24, 48}, f16, "B");
  const auto k = reduce_axis(48, "k");
  const Tensor c = compute(
      {3, 40, 24},
      [&](const Expr& n, const Expr& i, const Expr& j) { return sum(a(n, i, k) * b(n, j, k), k); }, "C");
  Schedule s({a, b, c});
  const auto [n, i, j, r] = s.loops<4>(c);
  const auto [io, ii] = s.split(i, 16);
  const auto [jo, jj] = s.split(j, 16);
  const auto [ko, ki] = s.split(r, 16);
  s.reorder(n, ko, io, jo, ki, jj, ii);
  s.bind_thread(n, block_x);
  s.tensorize(ki);
  expect_right(s);
  s.cache_shared(a, ko, {.layout = padded(2)});
  s.cache_shared(b, n, {.order = {0, 2, 1}});
  expect_right(s);
}

TEST(MatrixWaves, AConvolutionJoinsSeveralLoopsIntoEachSide) {
  const Tensor x = placeholder({6, 10, 8}, f16, "x"), w = placeholder({3, 3, 8, 16}, f16, "w");
  const auto r = reduce_axis(3, "r"), q = reduce_axis(3, "q"), c = reduce_axis(8, "c");
  const Tensor y = compute(
      {4, 8, 16},
      [&](const Expr& h, const Expr& v, const Expr& o) {
        return sum(x(h + r, v + q, c) * w(r, q, c, o), {r, q, c});
      },
      "y");
  Schedule s({x, w, y});
  const std::vector<Loop> loops = s.loops(y);
  const auto [block, pair] = s.split(loops[0], 2);
  s.bind_thread(block, block_x);
  s.cache_shared(x, block);
  s.tensorize(pair);
  expect_right(s);
}

TEST(MatrixWaves, AProductIsComputedIntoASharedTileOfTheNext) {
  const Tensor a = placeholder({32, 16}, f16, "A"), b = placeholder({16, 32}, f16, "B"),
               d = placeholder({32, 16}, f16, "D");
  const auto k = reduce_axis(16, "k"), l = reduce_axis(32, "l");
  const Tensor p = compute(
      {32, 32}, [&](const Expr& i, const Expr& j) { return cast(sum(a(i, k) * b(k, j), k), f16); }, "P");
  const Tensor c =
      compute({32, 16}, [&](const Expr& i, const Expr& j) { return sum(p(i, l) * d(l, j), l); }, "C");
  Schedule s({a, b, d, c});
  const auto [block, rows] = s.split(s.loops(c)[0], 16);
  s.bind_thread(block, block_x);
  s.tensorize(rows);
  s.compute_at(p, block);
  s.tensorize(s.loops(p)[0]);
  expect_right(s);
}

TEST(MatrixWaves, AWarpgroupWithoutInstructionsSharesItsRowsAmongItsWaves) {
  expect_right(
      tensorized(matmul(130, 32, 48), {.axis = warpgroup, .rows = 64, .persistent = 2, .gathers = true}));
}

TEST(MatrixWaves, AMachineWithoutTheInstructionSaysSo) {
  const Schedule s = tensorized(matmul(64, 64, 64, {bf16}));
  expect_error<BuildError>([&] { build(s, "rocm:gfx900"); }, {"gfx900", "tensorize of C", "bf16", "none"});
  expect_error<BuildError>([&] { build(s, "opencl:intel"); }, {"tensorize of C", "none"});
  expect_error<BuildError>([&] { build(s, "cuda:sm_75"); }, {"sm_75", "only those for f16"});
}

}  // namespace
}  // namespace lanewise::testing
