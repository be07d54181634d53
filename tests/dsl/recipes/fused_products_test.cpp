// Attention from its plain computes, by hand and by the recipe. tests/python has the other spellings.
#include "lanewise/lanewise.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"

namespace lanewise::testing {
namespace {

using I = const Expr&;

struct CausalAttention : ::testing::Test {
  static constexpr int64_t length = 140, depth = 32;
  Tensor Q = placeholder({length, depth}, bf16, "Q"), K = placeholder({length, depth}, bf16, "K"),
         V = placeholder({length, depth}, bf16, "V");
  ReduceAxis d = reduce_axis(depth, "d"), k = reduce_axis(length, "k");
  Tensor S = compute({length, length}, [&](I i, I j) { return sum(Q(i, d) * K(j, d), d); }, "S");
  Tensor M = compute({length}, [&](I i) { return reduce_max(S(i, k), k.where(k <= i)); }, "M");
  Tensor P = compute({length, length}, [&](I i, I j) { return exp((S(i, j) - M(i)) * 0.125); }, "P");
  Tensor L = compute({length}, [&](I i) { return sum(P(i, k), k.where(k <= i)); }, "L");
  Tensor O = compute(
      {length, depth},
      [&](I i, I e) { return cast(sum(cast(P(i, k), bf16) * V(k, e), k.where(k <= i)) / L(i), bf16); }, "O");
};

TEST_F(CausalAttention, FusesByHand) {
  Schedule s({Q, K, V, O});
  const auto [i, e, j] = s.loops<3>(O);
  const auto [tile, group, ii] = s.split(i, {infer, 2, 64});
  const auto [jo, ji] = s.split(j, 64);
  s.reorder(tile, group, jo, ii, e, ji);
  s.persistent(tile);
  s.bind_thread(group, warpgroup);
  s.compute_with(L, jo);
  s.compute_at(P, jo, {local});
  s.compute_with(M, jo);
  s.compute_at(S, jo, {local});
  s.tensorize(s.loops(S)[0]);
  s.tensorize(ii);
  s.cache_shared(Q, tile);
  s.cache_shared(K, jo);
  s.cache_shared(V, jo);
  s.pipeline(jo, 2);
  s.overlap(S);
  s.cache_write(O, tile, {shared});
  expect_correct(s, {.runners = {"simulate:cuda:sm_90", "host:sm_90"}, .tolerance = 0.02});
  const Kernel kernel = build(s, "cuda:sm_90");
  EXPECT_EQ(kernel.report().workspace_bytes, 0);
  expect_mentions(kernel.source("asm"), {"wgmma.mma_async", "cp.async.bulk.tensor"});
}

TEST_F(CausalAttention, FusesByTheRecipe) {
  for (const std::string target : {"cuda:sm_80", "rocm:gfx942", "opencl:generic"}) {
    const Schedule s = auto_schedule({Q, K, V, O}, target);
    expect_mentions(s.trace().str(), {"compute_with(L", "compute_with(M", "compute_at(S"});
    expect_correct(s, {.runners = {"simulate:" + target}, .tolerance = 0.02});
  }
}

}  // namespace
}  // namespace lanewise::testing
