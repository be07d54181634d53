// Reductions besides a stage's own: extract_reduction, and what recipes do with them.
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using I = const Expr&;

Arguments two_sums(I first, I second) {
  const Tensor A = placeholder({first}, f32, "A"), B = placeholder({second}, f32, "B");
  const ReduceAxis j = reduce_axis(first, "j"), k = reduce_axis(second, "k");
  return {A, B, compute({1}, [&](I) { return sum(A(j), j) + sum(B(k), k); }, "T")};
}

/// Softmax attention in one compute, which spells out its scores three times.
Arguments attention(I n, I size) {
  const Tensor X = placeholder({n, size}, f32, "X");
  const ReduceAxis j = reduce_axis(n, "j"), d = reduce_axis(size, "d");
  const auto element = [&](I i, I e) {
    const auto score = [&] { return sum(X(i, d) * X(j, d), d); };
    const Expr top = reduce_max(score(), j);
    return sum(exp(score() - top) * X(j, e), j) / sum(exp(score() - top), j);
  };
  return {X, compute({n, size}, element, "O")};
}

/// A product of i8 with a scale for each 128 of its depth.
Arguments scaled_product(I n, I groups) {
  const Tensor A = placeholder({n, groups * 128}, i8, "A"), B = placeholder({groups * 128, n}, i8, "B");
  const Tensor scale = placeholder({n, groups}, f32, "scale");
  const ReduceAxis g = reduce_axis(groups, "g"), k = reduce_axis(128, "k");
  const auto element = [&](I i, I j) {
    return sum(sum(cast(A(i, g * 128 + k), i32) * cast(B(g * 128 + k, j), i32), k) * scale(i, g), g);
  };
  return {A, B, scale, compute({n, n}, element, "C")};
}

Tensor output_of(const Arguments& arguments) { return std::get<Tensor>(arguments.back()); }

TEST(ExtractReduction, GivesAStageThatStepsCanSchedule) {
  const Arguments arguments = two_sums(7, 100);
  Schedule s(arguments);
  const Tensor second = s.extract_reduction(output_of(arguments));
  s.bind_thread(s.split(s.loops(second)[0], 32)[1], thread_x);
  expect_correct(s);
  expect_mentions(s.trace().str(), {"T_sum = s.extract_reduction(T, 0)", "(k,) = s.loops(T_sum)"});
  Schedule again(arguments);
  again.replay(Trace::from_json(s.trace().to_json()));
  EXPECT_EQ(again.str(), s.str());
  expect_refusal(s, [&] { s.extract_reduction(output_of(arguments)); },
                 {"T has no serial reduction number 0"});
}

TEST(ExtractReduction, RefusesOneThatNeedsItsStage) {
  const ReduceAxis once = reduce_axis(1);
  const Tensor P = placeholder({8}, f32, "P"), twice = compute({8}, [&](I i) { return 2 * P(i); }, "twice");
  const ReduceAxis k = reduce_axis(8);
  const Tensor T = compute({1}, [&](I) { return sum(P(once), once) + sum(twice(k), k); }, "T");
  Schedule attached({P, T});
  attached.compute_at(twice, attached.loops(T)[0]);
  expect_refusal(attached, [&] { attached.extract_reduction(T); }, {"cannot run ahead of T", "reads twice"});
}

TEST(SerialReductions, AreParallelAndAccurateWhicheverComesFirst) {
  constexpr int64_t many = 1 << 22;
  std::vector<float> ones(7, 1), tenths(many, 0.1F), total(1);
  build(two_sums(7, many), "host")(ones, tenths, total);
  EXPECT_NEAR(total[0], 419437.4, 2);
  // A run-time size counts as a modest one, and gets a single block.
  build(two_sums(size_var("m"), size_var("n")), "host")(ones, tenths, total);
  EXPECT_NEAR(total[0], 419437.4, 400);
  for (const Arguments& arguments : {two_sums(7, many), two_sums(many, 7)})
    EXPECT_GT(build(arguments, "opencl:nvidia").report().launches[0].blocks, 100);
}

TEST(SerialReductions, InsideAnotherAreParallelToo) {
  const Tensor X = placeholder({4, 1 << 22}, f32, "X");
  const ReduceAxis i = reduce_axis(4), k = reduce_axis(1 << 22);
  const Tensor norms = compute({}, [&] { return sum(sqrt(sum(X(i, k) * X(i, k), k)), i); });
  EXPECT_GT(build({X, norms}, "opencl:nvidia").report().launches[0].blocks, 100);
}

TEST(SerialReductions, OfARecurrenceRunAheadOfItUnlessTheyReadIt) {
  const auto running_total = [](I length, bool reads_itself) -> Arguments {
    const Tensor X = placeholder({4, length}, f32, "X");
    const ReduceAxis k = reduce_axis(length);
    const auto element = [&](const Tensor& self, I t) {
      const Expr before = select(t > 0, self(t - 1), 1);
      return reads_itself ? sum(X(t, k) * before, k) : before + sum(X(t, k), k) + argmax(X(t, k), k);
    };
    return {X, recurrence({4}, f32, element, "H")};
  };
  EXPECT_GT(build(running_total(1 << 20, false), "opencl:nvidia").report().launches[0].blocks, 100);
  for (const bool reads_itself : {false, true})
    expect_correct(Schedule(running_total(40, reads_itself)), {.runners = interpreters()});
}

TEST(SerialReductions, ThatAreSpeltSeveralTimesAreComputedOnce) {
  const Schedule s = auto_schedule(attention(2048, 256), "cuda:sm_90");
  const auto is_scores = [](const Tensor& tensor) { return tensor.buffer()->shape == ir::Exprs{2048, 2048}; };
  EXPECT_EQ(std::ranges::count_if(s.stages(), is_scores), 1);
  expect_correct(Schedule(attention(20, 17)), {.runners = {"simulate:cuda:sm_90", "host"}});
}

TEST(SerialReductions, WithTooManyResultsToStoreGetATileOfRegisters) {
  for (const Arguments& arguments :
       {scaled_product(4096, 32), scaled_product(size_var("n"), size_var("groups"))}) {
    const ir::Program program = lowered(auto_schedule(arguments, "rocm:gfx900"), "rocm:gfx900");
    EXPECT_TRUE(program.workspace.empty());
    EXPECT_GT(tile_elements(program, "A", shared), 0);
  }
  expect_correct(Schedule(scaled_product(size_var("n"), size_var("groups"))),
                 {.sizes = {{"n", 9}, {"groups", 2}}, .runners = {"host"}});
  expect_correct(Schedule(scaled_product(16, 2)), {.runners = {"simulate:cuda:sm_90"}});
}

}  // namespace
}  // namespace lanewise::testing
