// The report on kernels that are not plain f32 loops, and on the paths that they miss.
#include <algorithm>

#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/findings.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Report report_of(const Schedule& s, const std::string& target = "cuda:sm_90") {
  return build(s, target).report({.ptxas = false});
}

std::vector<AccessReport> accesses_of(const Report& report, const std::string& buffer, bool is_store) {
  std::vector<AccessReport> found = report.accesses;
  std::erase_if(found, [&](const AccessReport& access) {
    return access.buffer != buffer || access.is_store != is_store;
  });
  return found;
}

TEST(ReportFigures, AGatheredTileHasTheWidthAndTheRowsOfItsCode) {
  const Tensor X = placeholder({4096, 512}, bf16, "X"), W = placeholder({512, 512}, bf16, "W"),
               row = placeholder({2048}, i32, "row");
  const Tensor G = compute({2048, 512}, [&](Expr i, Expr k) { return X(clamp(row(i), 0, 4095), k); }, "G");
  const ReduceAxis k = reduce_axis(512, "k");
  const Tensor Y = compute({2048, 512}, [&](Expr i, Expr j) { return sum(G(i, k) * W(k, j), k); }, "Y");
  Schedule s = tensorized({X, W, row, Y}, {.buffers = 0});
  const Loop step = s.loops(Y)[2];
  s.cache_shared(G, step);
  s.cache_shared(W, step);
  s.pipeline(step, 3);
  const std::vector<AccessReport> loads = accesses_of(report_of(s), "X", false);
  ASSERT_EQ(loads.size(), 1);
  EXPECT_TRUE(loads[0].is_gather);
  EXPECT_EQ(loads[0].width_bytes, 16);
  EXPECT_EQ(loads[0].efficiency, 1);
}

TEST(ReportFigures, OddRowsThatCostARecipeItsVectorsAreNamed) {
  const auto narrowed = [](int64_t columns) {
    const Tensor X = placeholder({4096, columns}, f32, "X");
    const ReduceAxis k = reduce_axis(columns);
    const Tensor S = compute({4096}, [&](Expr i) { return sum(X(i, k), k); }, "S");
    std::vector<std::string> problems;
    for (const Finding& finding : build({X, S}, "cuda:sm_90").report({.ptxas = false}).findings) {
      if (finding.kind == "narrowed") problems.push_back(finding.problem);
    }
    return problems;
  };
  EXPECT_THAT(narrowed(3001), ElementsAre(HasSubstr("4 bytes wide, not 16: its rows have 3001 elements")));
  EXPECT_THAT(narrowed(3002), ElementsAre(HasSubstr("8 bytes wide, not 16")));
  EXPECT_THAT(narrowed(3000), IsEmpty());
}

TEST(ReportFigures, F64HasItsOwnPeak) {
  const auto seconds = [](DType type, const std::string& target) {
    const Tensor A = placeholder({1024, 1024}, type, "A");
    const ReduceAxis k = reduce_axis(1024);
    const Tensor C = compute({1024, 1024}, [&](Expr i, Expr j) { return sum(A(i, k) * A(k, j), k); }, "C");
    Schedule s({A, C});
    s.bind_thread(s.loops(C)[1], thread_x);
    return *report_of(s, target).roofline_seconds;
  };
  EXPECT_NEAR(seconds(f64, "cuda:sm_90") / seconds(f32, "cuda:sm_90"), 2, 0.1);
  EXPECT_NEAR(seconds(f64, "cuda:sm_89") / seconds(f32, "cuda:sm_89"), 64, 3);
}

TEST(ReportFigures, WhatSeveralResultsShareCountsOnce) {
  const Tensor A = placeholder({64}, f32, "A");
  const Tensor B =
      compute({64, 8}, [&](Expr i, Expr j) { return (A(i) * A(i) + 1) * A(i) + cast(j, f32); }, "B");
  Schedule s({A, B});
  s.bind_thread(s.loops(B)[0], thread_x);
  s.unroll(s.loops(B)[1]);
  EXPECT_EQ(report_of(s).operations, 64 * (3 + 8));
}

TEST(ReportFigures, ASlidingWindowStoresEachElementOnce) {
  for (const int64_t rows : {12, 100, 1000}) {
    const Tensor A = placeholder({rows + 20, 64}, f32, "A");
    const ReduceAxis k = reduce_axis(21);
    const Tensor B = compute({rows, 64}, [&](Expr i, Expr j) { return sum(A(i + k, j), k); }, "B");
    Schedule s({A, B});
    const auto [i, j, taps] = s.loops<3>(B);
    s.reorder(j, i);
    s.bind_thread(j, thread_x);
    s.cache_local(A, i, {.slide = true});
    EXPECT_NEAR(accesses_of(report_of(s), "B", true).at(0).requests, 2.0 * rows, 1e-6);
  }
}

TEST(ReportFigures, WorkspaceIsTheMostThatIsHeldAtOnce) {
  const Tensor A = placeholder({size_var("n")}, f32, "A");
  std::vector<Tensor> chain = {A};
  for (int n = 0; n < 4; ++n)
    chain.push_back(compute(A.shape(), [&](Expr i) { return chain.back()(i) + 1; }));
  Schedule s({A, chain.back()});
  EXPECT_EQ(report_of(s).workspace_bytes, 0);
  for (size_t n = 1; n < chain.size(); ++n) s.split(s.loops(chain[n])[0], 2);
  const Report report = build(s, "host").report({.sizes = {{"n", 1000}}});
  EXPECT_EQ(report.workspace_bytes, 2 * 4000);
  EXPECT_THAT(report.str(), HasSubstr("A call takes 8 kB of workspace."));
}

TEST(ReportFigures, AProductThatMissesTheMatrixUnitsSaysWhy) {
  const Tensor A = placeholder({64, 64}, bf16, "A"), B = placeholder({64, 64}, bf16, "B"),
               H = placeholder({64, 64}, f16, "H");
  const ReduceAxis k = reduce_axis(64);
  const auto causes = [&](const std::function<Expr(const Expr&, const Expr&)>& element,
                          const std::string& target = "cuda:sm_90") {
    Schedule s({A, B, H, compute({64, 64}, element, "C")});
    s.bind_thread(s.loops(s.stages()[0])[1], thread_x);
    return fall_backs_of(build(s, target));
  };
  const auto plain = [&](Expr i, Expr j) { return sum(A(i, k) * B(k, j), k); };
  EXPECT_THAT(
      causes(plain),
      ElementsAre(
          "no matrix units: C is summed by ordinary arithmetic: its schedule does not tensorize it."));
  EXPECT_THAT(causes(plain, "rocm:gfx900"), IsEmpty());
  EXPECT_THAT(causes([&](Expr i, Expr j) { return sum(A(i, k) * B(k, j), k.where(k >= i)); }),
              ElementsAre(HasSubstr("its schedule does not tensorize it")));
  EXPECT_THAT(causes([&](Expr i, Expr j) {
                return sum(A(i, k) * B(clamp(cast(H(i, 0), i32), 0, 1) * 32 + k / 2, j), k);
              }),
              ElementsAre(HasSubstr("its schedule does not tensorize it")));
  EXPECT_THAT(causes([&](Expr i, Expr j) { return sum(A(i, k) * B(k, j) * 0.125, k); }),
              ElementsAre(HasSubstr("its schedule does not tensorize it")));
  EXPECT_THAT(causes([&](Expr i, Expr j) { return sum(A(i, k) * H(k, j), k); }),
              ElementsAre(HasSubstr("bf16 and the other f16")));
  EXPECT_THAT(causes([&](Expr i, Expr j) { return plain(i, j) * sum(A(i, k) * B(j, k), k); }),
              ElementsAre(HasSubstr("its schedule does not tensorize it")));
  EXPECT_THAT(causes([&](Expr i, Expr j) { return sum(A(i, k) * B(i, k), k) + H(i, j); }), IsEmpty());
}

TEST(ReportFigures, KeepingSubnormalsNamesTheFasterTarget) {
  const Tensor A = placeholder({256, 256}, f16, "A"), B = placeholder({256, 256}, f16, "B");
  const ReduceAxis k = reduce_axis(256);
  const Tensor C = compute({256, 256}, [&](Expr i, Expr j) { return sum(A(i, k) * B(k, j), k); }, "C");
  EXPECT_THAT(fall_backs_of(build({A, B, C}, "rocm:gfx90a")),
              ElementsAre(HasSubstr("the 16-bit ones of gfx90a flush subnormals")));
  EXPECT_THAT(fall_backs_of(build({A, B, C}, "rocm:gfx90a:flush+")), IsEmpty());
}

}  // namespace
}  // namespace lanewise::testing
