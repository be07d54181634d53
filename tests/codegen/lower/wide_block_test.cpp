#include <gtest/gtest.h>
#include <lanewise/lanewise.h>

#include "tests/support/correct.h"
#include "tests/support/errors.h"

namespace lanewise::testing {
namespace {

Runners cluster_runners() {
  Runners runners = {"simulate:cuda:sm_90", "host:sm_90"};
  if (best_target().starts_with("cuda") && machine_of("cuda").has_tma) runners.emplace_back("cuda");
  return runners;
}

struct WideSums {
  Tensor X = placeholder({3, 9001}, f32, "X");
  ReduceAxis k = reduce_axis(9001);
  Tensor S = compute({3}, [this](const Expr& i) { return sum(X(i, k), k); }, "S");
  Schedule s = Schedule({X, S});

  explicit WideSums(int64_t threads) {
    const auto [row, term] = s.loops<2>(S);
    s.bind_thread(row, block_x);
    s.bind_thread(s.split(term, threads)[1], thread_x);
  }
};

TEST(WideBlock, RunsAsAClusterAndGivesTheSum) {
  for (const int64_t threads : {1536, 2048, 4096}) {
    const WideSums sums(threads);
    expect_correct(sums.s, {.runners = cluster_runners()});
    expect_mentions(
        build(sums.s, "cuda:sm_90").source("asm"),
        {".reqnctapercluster 8", ".reqntid " + std::to_string(threads / 8), "ld.shared::cluster"});
  }
}

TEST(WideBlock, ExchangesValuesOfSeveralSizes) {
  const Tensor X = placeholder({3, 9001}, f64, "X");
  const ReduceAxis k = reduce_axis(9001);
  const Tensor P =
      compute({3}, [&](const Expr& i) { return argmax(X(i, k), k) + cast(sum(X(i, k), k), i64); }, "P");
  Schedule s({X, P});
  s.bind_thread(s.split(s.loops(P)[1], 2560)[1], thread_x);
  expect_correct(s, {.runners = cluster_runners()});
}

TEST(WideBlock, NeedsClustersWholeWavesAndNoTiles) {
  expect_error<BuildError>([] { build(WideSums(2048).s, "cuda:sm_80"); }, {"2048 x 1 x 1", "allows 1024"});
  expect_error<BuildError>([] { build(WideSums(2048).s, "opencl:nvidia"); }, {"2048 x 1 x 1", "allows 1024"});
  expect_error<BuildError>([] { build(WideSums(2000).s, "cuda:sm_90"); }, {"2000 x 1 x 1", "allows 1024"});
  WideSums tiled(2048);
  tiled.s.cache_shared(tiled.X, tiled.s.loops(tiled.S)[1]);
  expect_error<BuildError>([&] { build(tiled.s, "cuda:sm_90"); }, {"2048 x 1 x 1", "allows 1024"});
}

}  // namespace
}  // namespace lanewise::testing
