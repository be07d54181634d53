// The compiler never fails because of a schedule that it chose itself.
#include "codegen/lower/lower.h"
#include "targets/build/completion.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using I = const Expr&;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<Finding> fallbacks_of(const Kernel& kernel) {
  std::vector<Finding> findings = kernel.report().findings;
  std::erase_if(findings, [](const Finding& finding) { return finding.kind != "plainer schedule"; });
  return findings;
}

/// Its terms are too large to be unrolled over a vector of bytes.
Arguments long_formula() {
  const Tensor X = placeholder({8, 16}, u8, "X");
  const ReduceAxis k = reduce_axis(8);
  const auto element = [&](I j) {
    std::vector<Expr> parts;
    for (int n = 0; n < 4500; ++n) parts.push_back((X(k, j) + n % 75) ^ (n / 75 + 1));
    for (size_t n = 0; n + 1 < parts.size(); n += 2) parts.push_back(parts[n] + parts[n + 1]);
    return reduce_max(parts.back(), k);
  };
  return {X, compute({16}, element, "Y")};
}

Arguments bilateral_grid() {
  const Tensor image = placeholder({2560, 1536}, f32, "image");
  const ReduceAxis r = reduce_axis(8), c = reduce_axis(8);
  Shape shape = {324, 196, 16, 2};
  Tensor grid = compute(
      shape,
      [&](I y, I x, I z, I channel) {
        const Expr value = image(clamp(8 * y + r - 4, 0, 2559), clamp(8 * x + c - 4, 0, 1535));
        return sum(select(cast(value * 11, i32) == z, select(channel == 0, value, 1), 0), {r, c});
      },
      "grid");
  for (const int axis : {2, 1, 0}) {
    shape[axis] = shape[axis] - 4;
    const auto blurred = [&](Indices at) {
      Expr total = grid.at(at);
      for (const int weight : {4, 6, 4, 1}) {
        at[axis] = at[axis] + 1;
        total = total + weight * grid.at(at);
      }
      return total;
    };
    grid = compute_indexed(shape, blurred, "blurred");
  }
  return {image, grid};
}

TEST(Fallback, TakesAPlainerScheduleAndSaysWhy) {
  const Arguments arguments = long_formula();
  const std::vector<Finding> findings = fallbacks_of(build(arguments, "opencl:generic"));
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].tensor, "Y");
  EXPECT_THAT(findings[0].problem, HasSubstr("past the limit of 16384"));
  EXPECT_THAT(findings[0].problem + findings[0].advice, Not(HasSubstr("smaller tiles")));
}

TEST(Fallback, ChangesOnlyTheStageThatDoesNotFit) {
  const Matmul product(64, 64, 64);
  const Tensor X = placeholder({4096}, f32, "X"), Y = compute({4096}, [&](I i) { return X(i) + 1; }, "Y");
  const Schedule given({product.A, product.B, X, product.C, Y});
  const auto check = [](const Schedule& s) {
    if (!s.plan().caches.empty()) throw BuildError("it has a cache; use smaller tiles");
  };
  std::vector<dsl::Fallback> fallbacks;
  const Schedule s =
      dsl::apply_recipes(given, machine_of("cuda:sm_90"), {.check = check, .fallbacks = &fallbacks});
  ASSERT_FALSE(fallbacks.empty());
  EXPECT_THAT(fallbacks, ::testing::Each(dsl::Fallback{"C", "it has a cache"}));
  EXPECT_EQ(access_bytes(lowered(s), "Y", true), std::set{16});
  expect_correct(s, {.runners = {"simulate:cuda:sm_90"}});
}

TEST(Fallback, ServesEveryVariant) {
  const Expr n = size_var("n");
  const Schedule given = Matmul(n, n, n).s;
  Machine machine = machine_of("cuda:sm_90");
  const Schedule chosen = dsl::apply_recipes(given, machine);
  machine.max_shared_bytes = 1024;
  targets::Completion completion(given, chosen, machine);
  for (const ir::Assumptions& assumptions : codegen::variants(given.plan()))
    EXPECT_LE(ir::shared_bytes(completion.lower(assumptions).launches[0]), 1024);
  Knobs knobs;
  EXPECT_FALSE(targets::fits(chosen, machine));
  EXPECT_TRUE(
      targets::fits(targets::apply_recipes_that_fit(given, machine, knobs, Precision::exact), machine));
  ASSERT_FALSE(completion.fallbacks().empty());
  EXPECT_THAT(completion.fallbacks()[0].reason, HasSubstr("bytes of shared memory"));
}

TEST(Fallback, LeavesAUsersOwnStepsAlone) {
  const Tensor X = placeholder({4096}, f32, "X"), Y = compute({4096}, [&](I i) { return X(i) + 1; }, "Y");
  Schedule s({X, Y, compute({4096}, [&](I i) { return Y(4095 - i); }, "Z")});
  s.bind_thread(s.loops(Y)[0], thread_x);
  expect_error<BuildError>([&] { build(s, "rocm:gfx900"); }, {"4096 x 1 x 1 threads", "split those loops"});
}

TEST(Fallback, IsNotNeededForWideTotalsOrABilateralGrid) {
  const Expr n = size_var("n");
  const Tensor X = placeholder({n, n}, u8, "X");
  const ReduceAxis k = reduce_axis(n);
  for (const Arguments& arguments :
       {{X, compute({n}, [&](I j) { return argmax(X(k, j), k); })}, bilateral_grid()})
    EXPECT_TRUE(fallbacks_of(build(arguments, "opencl:amd")).empty());
}

}  // namespace
}  // namespace lanewise::testing
