#include "codegen/report/report.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "codegen/lower/lower.h"
#include "dsl/language/reductions.h"
#include "targets/build/build.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"
#include "tests/support/examples.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// Without compiling.
Report report_of(const Schedule& schedule, const std::string& target = "cuda:sm_90",
                 codegen::MachineCode registers = {}) {
  const Machine machine = machine_of(target);
  return codegen::make_report(codegen::lower(schedule.plan(), machine), machine, {&registers, 1});
}

/// The one with the most requests.
AccessReport access_of(const Report& report, const std::string& tensor, Space space, bool is_store) {
  AccessReport found;
  for (const AccessReport& access : report.accesses) {
    if (access.tensor == tensor && access.space == space && access.is_store == is_store &&
        access.requests > found.requests)
      found = access;
  }
  EXPECT_GT(found.requests, 0) << report;
  return found;
}

int worst_ways(const Report& report) {
  return std::ranges::max(report.accesses, {}, &AccessReport::bank_ways).bank_ways;
}

Finding finding_of(const Report& report, const std::string& kind) {
  const auto found = std::ranges::find(report.findings, kind, &Finding::kind);
  EXPECT_NE(found, report.findings.end()) << kind << " is missing from " << report;
  return found != report.findings.end() ? *found : Finding{};
}

/// B[i] = A[stride * i + offset] + 1
Schedule strided_copy(const Expr& n, int64_t stride, int64_t offset, int64_t threads = 256, int64_t lanes = 1,
                      const std::string& name = "A") {
  const Tensor A = placeholder({n * stride + offset}, f32, name);
  const Tensor B = compute({n}, [&](const Expr& i) { return A(stride * i + offset) + 1; }, "B");
  Schedule s({A, B});
  spread(s, s.loops(B)[0], threads, lanes);
  return s;
}

constexpr int64_t large = 1 << 24;

TEST(Report, CountsSectorsAsTheProfilerDoes) {
  for (const auto& [stride, offset, sectors] :
       {std::tuple(1, 0, 4), {1, 1, 5}, {2, 0, 8}, {8, 0, 32}, {100, 3, 32}}) {
    const AccessReport load =
        access_of(report_of(strided_copy(large, stride, offset)), "A", Space::global, false);
    EXPECT_EQ(load.sectors_per_request, sectors);
    EXPECT_DOUBLE_EQ(load.efficiency, 4.0 / sectors);
    EXPECT_DOUBLE_EQ(load.requests, large / 32.0);
  }
  EXPECT_EQ(
      access_of(report_of(strided_copy(large, 16, 0), "rocm:gfx900"), "A", Space::global, false).efficiency,
      4.0 / 64);
}

TEST(Report, CountsWorkAndGivesTheRoofline) {
  const Report report = report_of(strided_copy(large, 1, 0, 256, 4));
  EXPECT_EQ(access_of(report, "A", Space::global, false).width_bytes, 16);
  EXPECT_DOUBLE_EQ(report.operations, large);
  EXPECT_DOUBLE_EQ(report.bytes, 8.0 * large);
  EXPECT_EQ(report.bound, "memory");
  EXPECT_EQ(report.roofline_seconds, report.bytes / report.machine.bytes_per_second);
  EXPECT_THAT(report.findings, IsEmpty()) << report;
  EXPECT_THAT(report_of(strided_copy(1, 1, 0)).findings, IsEmpty());
  EXPECT_EQ(report_of(strided_copy(large, 1, 0), "opencl:generic").roofline_seconds, std::nullopt);
}

TEST(Report, OccupancyNamesItsLimit) {
  const auto occupancy = [](int threads, int registers, const char* target) {
    const Report report = report_of(strided_copy(large, 1, 0, threads), target, {registers, 0});
    return std::pair(report.occupancy, report.occupancy_limit);
  };
  using ::testing::Pair;
  EXPECT_THAT(occupancy(256, 32, "cuda:sm_90"), Pair(1, "waves"));
  EXPECT_THAT(occupancy(256, 33, "cuda:sm_90"), Pair(0.75, "registers"));
  EXPECT_THAT(occupancy(32, 32, "cuda:sm_90"), Pair(0.5, "blocks"));
  EXPECT_THAT(occupancy(256, 128, "rocm:gfx900"), Pair(0.2, "registers"));
  const Report crowded = report_of(tiled_sgemm(4096, 4096, 4096), "rocm:gfx900", {24, 0});
  EXPECT_EQ(crowded.occupancy_limit, "shared memory");
  EXPECT_EQ(crowded.launches[0].resident_blocks, 65536 / ir::round_up(crowded.shared_bytes, 512));
  EXPECT_THAT(
      finding_of(report_of(tiled_sgemm(4096, 4096, 4096), "rocm:gfx900", {136, 0}), "low occupancy").problem,
      HasSubstr("registers"));
}

TEST(Report, ATransposeTileConflictsOnlyWhenPlain) {
  for (const char* target : {"cuda:sm_90", "rocm:gfx900"}) {
    const Report conflicted = report_of(tiled_transpose(1024, 1024, plain), target);
    EXPECT_EQ(access_of(conflicted, "A", shared, false).bank_ways, 32);
    ASSERT_THAT(conflicted.findings, Not(IsEmpty()));
    EXPECT_EQ(conflicted.findings[0].kind, "bank conflict");
    expect_mentions(conflicted.str(), {"32-way", "128 bytes apart", "layout=", "cache_shared(A"});
    for (const SharedLayout layout : {SharedLayout{}, padded(1), swizzled()}) {
      const Report report = report_of(tiled_transpose(1024, 1024, layout), target);
      EXPECT_EQ(worst_ways(report), 1) << report;
    }
    EXPECT_THAT(report_of(tiled_transpose(1024, 1024), target).findings, IsEmpty());
  }
}

TEST(Report, SaysWhyAPaddedFillIsNarrow) {
  const Report report = report_of(tiled_transpose(1024, 1024, padded(1)));
  const AccessReport fill = access_of(report, "A", shared, true);
  EXPECT_EQ(fill.width_bytes, 4);
  EXPECT_EQ(fill.asked_bytes, 16);
  EXPECT_THAT(report.str(), HasSubstr("narrowed from 16 bytes to 4: " + fill.narrowed));
}

TEST(Report, CountsAFillThatOnlySomeWavesDo) {
  for (const int64_t filling_waves : {1, 2, 3, 7}) {
    const int64_t length = filling_waves * 32 * 4;
    const Tensor A = placeholder({100, length}, f32, "A");
    const Tensor B =
        compute({100, 1024}, [&](const Expr& i, const Expr& j) { return A(i, j % length); }, "B");
    Schedule s({A, B});
    const auto [i, j] = s.loops<2>(B);
    s.bind_thread(i, block_x);
    s.bind_thread(j, thread_x);
    s.cache_shared(A, i);
    EXPECT_EQ(access_of(report_of(s), "A", shared, true).requests, 100 * filling_waves);
  }
}

TEST(Report, BlamesOnlyALayoutThatTheScheduleAskedFor) {
  // Matrix instructions dictate these layouts, and the threads that fill them across their rows conflict.
  for (const ThreadAxis axis : {warp, warpgroup}) {
    const Tensor A = placeholder({64, 4096}, f16, "A"), B = placeholder({64, 64}, f16, "B");
    const ReduceAxis r = reduce_axis(64);
    const Tensor C =
        compute({4096, 64}, [&](const Expr& i, const Expr& j) { return sum(A(r, i) * B(r, j), r); }, "C");
    Schedule s({A, B, C});
    const auto [block, group, rows] = s.split(s.loops(C)[0], {infer, 1, 64});
    s.bind_thread(block, block_x);
    s.bind_thread(group, axis);
    s.tensorize(rows);
    s.cache_shared(A, block, {.order = {1, 0}});
    s.cache_shared(B, block);
    const Report report = report_of(s);
    EXPECT_THAT(finding_of(report, "bank conflict").advice, HasSubstr("order="));
    EXPECT_THAT(report.str(), Not(HasSubstr("layout=")));
  }
}

TEST(Report, TheSgemmIsCleanAndInRegisters) {
  for (const char* target : {"rocm:gfx900", "rocm:gfx942", "cuda:sm_90"}) {
    const Report report = build(tiled_sgemm(4096, 4096, 4096), target).report();
    EXPECT_EQ(report.spill_bytes.value_or(0), 0);
    EXPECT_GE(report.registers.value_or(64), 64);
    EXPECT_EQ(report.barriers_per_trip, 1);
    EXPECT_NEAR(report.operations / 0x1p37, 1, 0.01);
    EXPECT_DOUBLE_EQ(report.bytes, 0x3p26);
    EXPECT_EQ(report.bound, "compute");
    const bool is_crowded = report.machine.name == "gfx900" && report.registers > 128;
    EXPECT_EQ(report.findings.size(), is_crowded ? 1 : 0) << report;
  }
}

TEST(Report, TakesTheSameShortTimeAtAnySize) {
  for (const int64_t size : {4096, 1 << 20}) {
    const Kernel kernel = build(tiled_sgemm(size, size, size), "rocm:gfx900");
    const std::clock_t start = std::clock();
    EXPECT_GT(kernel.report().str().size(), 0);
    // Sanitizers and unoptimised builds slow it several times over.
    EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 2);
  }
}

TEST(Report, RanksTheLoopOrdersOfWindowSums) {
  for (const char* target : {"cuda:sm_90", "rocm:gfx900"}) {
    const Report inside = report_of(window_sums(16000, 512, 100, false), target);
    const Report outside = report_of(window_sums(16000, 512, 100, true), target);
    EXPECT_NEAR(inside.fetched_bytes / inside.bytes, 1, 0.01);
    EXPECT_GT(outside.fetched_bytes, 3 * inside.fetched_bytes);
    EXPECT_THAT(finding_of(outside, "evicted").advice, HasSubstr("reorder"));
    EXPECT_EQ(std::ranges::count(inside.findings, "evicted", &Finding::kind), 0);
  }
}

TEST(Report, SaysAtWhatCountAccumulatorsSpill) {
  const auto with = [](int64_t count) {
    return build(window_sums(count * 64, 512, count, true), "rocm:gfx900").report();
  };
  EXPECT_EQ(with(100).spill_bytes, 0);
  const Report spilled = with(300);
  EXPECT_GT(spilled.spill_bytes, 0);
  const Finding finding = finding_of(spilled, "spill");
  EXPECT_EQ(finding.tensor, "W");
  expect_mentions(finding.problem, {"300 elements", "would fit"});
}

TEST(Report, ShowsRecomputedWork) {
  const auto evaluated = [](int64_t tile, Space scope) {
    const Tensor A = placeholder({20, 8}, f32, "A");
    const Tensor P = compute({20, 8}, [&](const Expr& i, const Expr& j) { return A(i, j) + 1; }, "P");
    const Tensor Q = compute({20, 8}, [&](const Expr& i, const Expr& j) { return P(i, j) * 2; }, "Q");
    Schedule s({A, Q});
    const auto [outer, inner] = s.split(s.fuse(s.loops(Q)), tile);
    s.compute_at(P, outer, {.scope = scope});
    expect_correct(s, {.runners = interpreters()});
    const Report report = report_of(s);
    return report.recomputations.empty() ? 160 : report.recomputations[0].evaluated;
  };
  EXPECT_EQ(evaluated(16, local), 160);
  EXPECT_EQ(evaluated(16, shared), 160);
  EXPECT_EQ(evaluated(12, shared), 14 * 16);

  const Tensor A = placeholder({large + 2}, f32, "A");
  const Tensor E = compute({large + 2}, [&](const Expr& i) { return exp(A(i)); }, "E");
  const Tensor S = compute({large}, [&](const Expr& i) { return E(i) + E(i + 1) + E(i + 2); }, "S");
  Schedule s({A, S});
  spread(s, s.loops(S)[0], 256);
  s.compute_at(E, s.loops(S)[1]);
  expect_mentions(finding_of(report_of(s), "recomputation").problem, {"E", "3 times"});
}

TEST(Report, FindingsNameTheStepThatHelps) {
  EXPECT_THAT(finding_of(report_of(strided_copy(large, 8, 0)), "uncoalesced").advice,
              HasSubstr("bind_thread"));
  EXPECT_THAT(finding_of(report_of(strided_copy(large, 1, 0, 8)), "idle lanes").advice,
              HasSubstr("multiple of 32"));
  EXPECT_THAT(finding_of(report_of(row_sums(4, large, 256)), "few blocks").advice, HasSubstr("rfactor"));

  const Tensor A = placeholder({4096, 4096}, f32, "A"), B = placeholder({4096, 4096}, f32, "B");
  const ReduceAxis k = reduce_axis(4096);
  const Tensor C =
      compute({4096, 4096}, [&](const Expr& i, const Expr& j) { return sum(A(i, k) * B(k, j), k); }, "C");
  Schedule naive({A, B, C});
  naive.bind_thread(naive.loops(C)[0], block_y);
  spread(naive, naive.loops(C)[1], 256);
  const Report report = report_of(naive);
  EXPECT_THAT(finding_of(report, "no reuse").advice, HasSubstr("cache_shared(B"));
  EXPECT_TRUE(std::ranges::is_sorted(report.findings, std::greater{}, &Finding::severity));
}

TEST(Report, SaysWhenAStageWasLeftInOneThread) {
  const Tensor A = placeholder({large}, f32, "A");
  const Tensor B = compute({large}, [&](const Expr& i) { return A(i) + 1; }, "B");
  Schedule s({A, B});
  s.split(s.loops(B)[0], 4);
  expect_mentions(finding_of(report_of(s), "few blocks").problem, {"one thread", "no automatic schedule"});
}

TEST(Report, BlamesTheLaunchesOfARecurrenceAndNotItsSmallTable) {
  const Tensor Move = placeholder({32, 32}, f32, "Move");
  const ReduceAxis p = reduce_axis(32, "p");
  const auto score = [&](const Tensor& self, const Expr& t, const Expr& b, const Expr& j) {
    return select(t > 0, reduce_max(self(t - 1, b, p) + Move(p, j), p), 0);
  };
  const Tensor V = recurrence({128, 4096, 32}, f32, score, "V", {.axis = 0});
  Schedule s({Move, V});
  const auto [t, b, j, k] = s.loops<4>(V);
  spread(s, s.fuse(b, j), 256);
  const Report report = report_of(s);
  expect_mentions(finding_of(report, "many launches").problem, {"128 short launches"});
  EXPECT_EQ(std::ranges::count(report.findings, "no reuse", &Finding::kind), 0) << report;
}

TEST(Report, AGatherIsMarkedAndNotBlamed) {
  const Tensor A = placeholder({large}, f32, "A"), I = placeholder({large}, i32, "I");
  const Tensor B = compute({large}, [&](const Expr& i) { return A(clamp(I(i), 0, large - 1)); }, "B");
  Schedule s({A, I, B});
  spread(s, s.loops(B)[0], 256);
  const Report report = report_of(s);
  EXPECT_TRUE(access_of(report, "A", Space::global, false).is_gather);
  EXPECT_FALSE(access_of(report, "I", Space::global, false).is_gather);
  EXPECT_THAT(report.findings, IsEmpty()) << report;
}

TEST(Report, TakesRunTimeSizesByName) {
  const Kernel kernel = build(strided_copy(size_var("n"), 1, 0), "opencl:nvidia");
  EXPECT_EQ(kernel.report({.sizes = {{"n", 1 << 20}}}).bytes, 8 << 20);
  expect_mentions(kernel.report().str(), {"n = 1024", "unknown"});
  EXPECT_EQ(kernel.report({.sizes = {{"n", 0}}}).operations, 0);
  expect_error<Error>([&] { (void)kernel.report({.sizes = {{"m", 1}}}); }, {"no size named 'm'"});
  expect_error<Error>([&] { (void)kernel.report({.sizes = {{"n", -1}}}); }, {"n", "-1"});
}

TEST(Report, SaysWhenItsSizesRunAnotherVariant) {
  const Kernel kernel = build(tiled_transpose(size_var("m"), size_var("n")), "opencl:nvidia");
  const auto with_rows_of = [&](int64_t n) { return kernel.report({.sizes = {{"n", n}}}); };
  EXPECT_THAT(with_rows_of(1000).str(), Not(HasSubstr("other variant")));
  for (const int64_t n : {int64_t{3}, int64_t{1001}, int64_t{1} << 22, int64_t{1} << 48})
    EXPECT_THAT(with_rows_of(n).str(), HasSubstr("1. other variant"));
}

TEST(Report, NvidiaRegistersComeFromTheDriverOrPtxas) {
  const Kernel kernel = build(strided_copy(large, 1, 0), "cuda:sm_80");
  if (!kernel.resources()[0].registers) {
    EXPECT_EQ(kernel.report({.ptxas = false}).registers, std::nullopt);
  }
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system("command -v ptxas >/dev/null") != 0) GTEST_SKIP() << "ptxas is not on the PATH";
  const Report report = kernel.report();
  EXPECT_THAT(report.registers.value_or(0), ::testing::AllOf(::testing::Gt(2), ::testing::Le(32)));
  EXPECT_EQ(report.spill_bytes, 0);
}

TEST(Report, ThePageHasPicturesAndKeepsNamesAsText) {
  expect_mentions(report_of(tiled_transpose(1024, 1024, plain)).html(),
                  {"\"lanes in banks\"", "\"lanes in cache lines\"", "\"roofline\""});
  const Report report = report_of(strided_copy(large, 8, 0, 256, 1, "<b x='{}'>\x1b&"));
  EXPECT_THAT(report.html(),
              ::testing::AllOf(HasSubstr("&#60;b x=&#39;{}&#39;&#62;"), Not(HasSubstr("<b x"))));
  EXPECT_THAT(report.str(), HasSubstr("<b x='{}'>?&"));
}

}  // namespace
}  // namespace lanewise::testing
