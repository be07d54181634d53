// Large input is handled in time that follows its size, and input past a stated limit is refused at once.
#include <ctime>

#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

class Limits : public ::testing::Test {
 protected:
  void TearDown() override {
    constexpr double most_seconds = 60;  // of processor time, with room for sanitizers; a blow-up takes hours
    EXPECT_LT(static_cast<double>(std::clock() - start_) / CLOCKS_PER_SEC, most_seconds);
  }

  using Step = std::function<Expr(const Tensor&, const Expr&)>;

  /// The input, then `count` stages, each `shrink` elements shorter than the one before.
  static std::vector<Tensor> chain(int count, DType type, int64_t shrink, const Step& step) {
    std::vector<Tensor> stages = {placeholder({8 + count * shrink}, type, "A")};
    for (int n = count - 1; n >= 0; --n) {
      stages.push_back(compute({8 + n * shrink}, [&](const auto& i) { return step(stages.back(), i); }, "S"));
    }
    return stages;
  }

  static Schedule inlined(const std::vector<Tensor>& stages) {
    Schedule s({stages.front(), stages.back()});
    for (size_t n = 1; n + 1 < stages.size(); ++n) s.compute_inline(stages[n]);
    return s;
  }

 private:
  std::clock_t start_ = std::clock();
};

TEST_F(Limits, FortyInlinedStagesMayEachUseTheLastTwice) {
  const Schedule s = inlined(chain(40, i64, 0, [](const Tensor& x, const Expr& i) { return x(i) + x(i); }));
  EXPECT_LT(s.str().size(), 10'000U);
  expect_values(s, all(0x1p40), {.inputs = {{"A", all(1)}}});
}

TEST_F(Limits, ThirtyStencilsMayBeInlined) {
  const auto stencil = [](const Tensor& x, const Expr& i) { return x(i) + x(i + 1) + x(i + 2); };
  expect_values(inlined(chain(30, i64, 2, stencil)), all(205891132094649), {.inputs = {{"A", all(1)}}});
}

TEST_F(Limits, InliningThatReallyDoublesIsRefusedWithItsSize) {
  const Tensor A = placeholder({int64_t{1} << 40}, f32, "A");
  std::vector<Tensor> stages = {A};
  for (int bits = 39; bits > 0; --bits) {
    const auto pairs = [&](const auto& i) { return stages.back()(2 * i) + stages.back()(2 * i + 1); };
    stages.push_back(compute({int64_t{1} << bits}, pairs, "S"));
  }
  expect_error<ScheduleError>([&] { inlined(stages); },
                              {"compute_inline(S)", "would grow to", "use compute_at"});
}

TEST_F(Limits, TooMuchUnrollingIsRefusedWithItsSize) {
  Matmul m(64, 64, 16);
  for (const Loop& loop : m.s.loops(m.C)) m.s.unroll(loop);
  expect_error<BuildError>([&] { build(m.s, "cuda:sm_90"); },
                           {"unrolling i (64), j (64), k (16)", "about 73728 statements", "limit of 16384"});
  Map huge(int64_t{1} << 40, f32, plus_one);
  huge.s.unroll(huge.i);
  expect_error<BuildError>([&] { build(huge.s, "host"); }, {"limit of 16384"});
}

TEST_F(Limits, ReductionsThatDoubleInsideEachOtherAreRefused) {
  const auto doubling = [](const auto& self, const auto& t) {
    const ReduceAxis k = reduce_axis(t, "k");
    Expr value = sum(self(k), k);
    for (int n = 0; n < 30; ++n) value = value + sum(value, reduce_axis(2));
    return value;
  };
  const Schedule s({recurrence({4}, f32, doubling)});
  expect_error<BuildError>([&] { build(s, "host"); }, {"more than 16384 loops"});
}

TEST_F(Limits, OfRankAndExtent) {
  expect_error<DefinitionError>([] { placeholder(Shape(9, 1), f32, "X"); },
                                {"X has 9 dimensions", "limit of 8"});
  expect_error<DefinitionError>([] { placeholder({1 << 30, 1 << 30}, f32, "X"); },
                                {"X has shape", "past the limit"});
  expect_error<DefinitionError>([] { placeholder({int64_t{1} << 60}, f32, "X"); }, {"past the limit"});
  expect_error<DefinitionError>([] { reduce_axis(cast(int64_t{1} << 60, i64), "r"); },
                                {"extent of r", "past the limit"});
  const Tensor A = placeholder(Shape(8, 2), i8, "A");
  const ReduceAxis k = reduce_axis(2, "k");
  const Tensor B = compute_indexed(A.shape(), [&](const Indices& at) { return sum(A.at(at) + k, k); }, "B");
  Schedule s({A, B});
  expect_refusal(s, [&] { s.rfactor(s.loops(B)[8]); }, {"more than 8 dimensions"});
  expect_correct(s, {.placement = Placement::strided});
}

TEST_F(Limits, OfExpressionDepth) {
  const auto nested = [](int depth) {
    return Map(4, f32, [=](Expr x) {
      for (int n = 0; n < depth; ++n) x = x + 1;
      return x;
    });
  };
  expect_error<DefinitionError>([&] { nested(1'000'000); }, {"nested only 2000 deep"});
  expect_values(nested(1990).s, all(1990), {.inputs = {{"A", all(0)}}});
}

TEST_F(Limits, OfAChainOfComputes) {
  const auto next = [](const Tensor& x, const Expr& i) { return x(i) + 1; };
  expect_error<DefinitionError>([&] { chain(1'000'000, f32, 0, next); }, {"more than 10000 operations deep"});
  const std::vector<Tensor> stages = chain(40, f32, 0, next);
  Schedule s({stages.front(), stages.back()});
  const auto attach_all = [&] {
    for (size_t n = stages.size() - 2; n > 0; --n) s.compute_at(stages[n], s.loops(stages[n + 1])[0]);
  };
  expect_error<ScheduleError>(attach_all, {"only 32 deep"});
  expect_values(s, all(40), {.runners = interpreters(), .inputs = {{"A", all(0)}}});
}

TEST_F(Limits, OfAttachmentsMadeFromTheInsideOut) {
  const std::vector<Tensor> stages =
      chain(34, f32, 0, [](const Tensor& x, const Expr& i) { return x(i) + 1; });
  Schedule s({stages.front(), stages.back()});
  const auto attach = [&](size_t n) { s.compute_at(stages[n], s.loops(stages[n + 1])[0]); };
  for (size_t n = 1; n <= 32; ++n) attach(n);
  expect_refusal(s, [&] { attach(33); }, {"only 32 deep"});
}

TEST_F(Limits, OfWhatStepsAllocate) {
  RowReduction row(1 << 30, 4);
  const Loop long_part = row.s.split(row.k, int64_t{1} << 40)[1];
  expect_refusal(row.s, [&] { row.s.rfactor(long_part); }, {"partial results", "past the limit"});

  const Shape shape = {size_var("l"), size_var("m"), size_var("n")};
  const Tensor A = placeholder(shape, f32, "A");
  const Tensor B = compute_indexed(shape, [&](const Indices& at) { return A.at(at); }, "B");
  Schedule s({A, B});
  std::vector<Loop> order;
  for (const Loop& loop : s.loops(B)) {
    const auto [outer, inner] = s.split(loop, 1 << 22);
    order.insert(order.begin(), outer);
    order.push_back(inner);
  }
  s.reorder(order);
  expect_refusal(s, [&] { s.cache_shared(A, order[2]); }, {"the tile of A", "past the limit"});
}

TEST_F(Limits, OfLoopsLanesAndWindows) {
  Map map(1000, f32, plus_one);
  Schedule& s = map.s;
  expect_refusal(s, [&] { s.vectorize(map.i); }, {"1000 iterations", "at most 64 lanes"});
  expect_refusal(s, [&] { s.split(map.i, std::vector<int64_t>(100'000, 1)); }, {"at most 64 loops"});

  const Tensor B = compute({100}, [&](const auto& i) { return map.A(i) + map.A(i + 900); }, "B");
  Schedule wide({map.A, B});
  expect_refusal(wide, [&] { wide.cache_shared(map.A, wide.loops(B)[0], {.slide = true}); },
                 {"at most 256 trips to fill, not 900"});
}

TEST_F(Limits, RepeatedSplitsAndFusionsStaySmall) {
  auto [A, B, s, i] = Map(100, i32, plus_one);
  for (int round = 0; round < 40; ++round) {
    const auto [outer, inner] = s.split(i, 3 + round % 5);
    s.reorder(inner, outer);
    i = s.fuse(inner, outer);
  }
  expect_correct(s, {.runners = {"simulate:host", "host"}});
}

TEST_F(Limits, ManyNestedSelectsAreCheckedInTime) {
  const Tensor A = placeholder({300}, f32, "A");
  const auto cases = [&](const auto& i) {
    Expr value = 0;
    for (int n = 0; n < 200; ++n) value = select(i == n + 5, A(i - 5), value);
    return value;
  };
  const auto doubling = [&](const auto& i) {
    Expr value = select(i > 0, A(i - 1), 0);
    for (int n = 0; n < 40; ++n) value = select(A(i) > n, value + 1, value * 2);
    return value;
  };
  expect_correct(Schedule({A, compute({300}, cases, "B")}), {.runners = interpreters()});
  expect_correct(Schedule({A, compute({300}, doubling, "C")}), {.runners = interpreters()});
}

}  // namespace
}  // namespace lanewise::testing
