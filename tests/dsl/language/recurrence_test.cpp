#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

Tensor prefix_sums(const Tensor& A) {
  return recurrence(
      A.shape(), A.dtype(),
      [&](const auto& self, const auto& i, const auto& t) {
        return select(t > 0, self(i, t - 1), 0) + A(i, t);
      },
      "S");
}

TEST(Recurrence, APrefixSumIsExactUnderEachSchedule) {
  const Tensor A = placeholder({5, 22}, i32, "A"), S = prefix_sums(A);
  std::vector<Schedule> ways(6, Schedule({A, S}));
  const auto [i, t] = ways[0].loops<2>(S);
  ways[1].unroll(ways[1].split(t, 4)[1]);
  ways[2].reorder(t, i);
  ways[2].vectorize(i);
  ways[3].bind_thread(i, thread_x);
  ways[3].cache_shared(A, ways[3].split(t, 8)[0]);
  ways[3].pipeline(ways[3].loops(S)[1], 2);
  ways[4].cache_write(S, i);
  const Loop block = ways[5].split(i, 4)[0];
  ways[5].bind_thread(ways[5].loops(S)[1], thread_x);
  ways[5].cache_write(S, block, {shared});
  for (const Schedule& s : ways)
    expect_values(s, [](int64_t n) { return n % 22 + 1; }, {.inputs = {{"A", all(1)}}});
}

TEST(Recurrence, RunsBackwardsAlongAnyAxisOfARunTimeSize) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n, 3}, f32, "A");
  const Tensor S = recurrence({n, 3}, f32,
                              [&](const auto& self, const auto& t, const auto& j) {
                                return select(t + 1 < n, self(t + 1, j), 0) + A(t, j);
                              },
                              "S", {.axis = 0, .reverse = true});
  Schedule s({A, S});
  const auto [t, j] = s.loops<2>(S);
  s.unroll(s.split(t, 4)[1]);
  s.bind_thread(j, thread_x);
  expect_values(s, [](int64_t at) { return 7 - at / 3; }, {.sizes = {{"n", 7}}, .inputs = {{"A", all(1)}}});
}

TEST(Recurrence, ReadsSeveralEarlierResults) {
  const Tensor F = recurrence(
      {12}, i64, [](const auto& self, const auto& t) { return select(t < 2, t, self(t - 1) + self(t - 2)); },
      "F");
  expect_values(Schedule({F}), listed({0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89}));
}

TEST(Recurrence, SolvesTriangularSystems) {
  const Tensor L = placeholder({5, 6, 6}, f32, "L"), B = placeholder({5, 6}, f32, "B");
  const auto substitute = [&](const auto& x, const auto& b, const auto& i) {
    const ReduceAxis k = reduce_axis(i, "k");
    return (B(b, i) - sum(L(b, i, k) * x(b, k), k)) / L(b, i, i);
  };
  const Tensor X = recurrence({5, 6}, f32, substitute, "X");
  const CheckOptions options = {.inputs = {{"L", all(2)}, {"B", listed({2, 6, 12, 20, 30, 42})}}};
  Schedule s({L, B, X});
  expect_values(s, listed({1, 2, 3, 4, 5, 6}), options);
  const auto loops = s.loops<3>(X);
  expect_refusal(s, [&] { s.reorder(loops[2], loops[1]); }, {"j must stay outside k"});
  expect_refusal(s, [&] { s.bind_thread(loops[2], thread_x); }, {"a reduction inside the recurrence X"});
  expect_refusal(s, [&] { s.rfactor(loops[2]); }, {"needs its earlier results"});
  s.bind_thread(loops[0], thread_x);
  s.cache_shared(L, loops[0]);
  s.cache_write(X, loops[0]);
  expect_values(s, listed({1, 2, 3, 4, 5, 6}), options);
}

TEST(Recurrence, OneReductionOfItselfMayStandInsideAnother) {
  const auto element = [](const auto& self, const auto& t) {
    const ReduceAxis k = reduce_axis(t, "k");
    const Expr most = reduce_max(self(k), k);
    return select(t == 0, 1, most + sum(most - self(k), k) + 1);
  };
  const Tensor R = recurrence({5}, i32, element, "R");
  Schedule s({R});
  s.split(s.loops(R)[1], 2);
  expect_values(s, listed({1, 2, 4, 10, 34}));
}

TEST(Recurrence, ThatReadsNeighboursRunsAsOneLaunchAStep) {
  const auto pascal = [](const auto& self, const auto& row, const auto& j) {
    return select(j == 0, 1, select(row == 0, 0, self(row - 1, j - 1) + self(row - 1, j)));
  };
  const Tensor P = recurrence({5, 5}, i32, pascal, "P", {.axis = 0});
  Schedule s({P});
  const auto loops = s.loops<2>(P);
  expect_refusal(s, [&] { s.reorder(loops[1], loops[0]); }, {"i stays outermost", "one launch a step"});
  expect_refusal(s, [&] { s.split(loops[0], 2); }, {"one launch a step"});
  expect_refusal(s, [&] { s.unroll(loops[0]); }, {"one launch a step"});
  spread(s, loops[1], 2);
  expect_values(s, listed({1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 2, 1, 0, 0, 1, 3, 3, 1, 0, 1, 4, 6, 4, 1}));
}

TEST(Recurrence, MayBeAttachedToItsReader) {
  const Tensor A = placeholder({7, 6}, i32, "A"), S = prefix_sums(A);
  const Tensor D = compute({7, 6}, [&](const auto& i, const auto& j) { return S(i, 5) - S(i, j); }, "D");
  for (const Space scope : {local, shared}) {
    Schedule s({A, D});
    spread(s, s.loops(D)[0], 4);
    s.compute_at(S, s.loops(D)[scope == local ? 1 : 0], {scope});
    expect_values(s, listed({5, 4, 3, 2, 1, 0}), {.inputs = {{"A", all(1)}}});
  }
}

TEST(Recurrence, ItsLoopIsNeverConcurrentOrOutOfOrder) {
  const Tensor A = placeholder({4, 8}, f32, "A"), S = prefix_sums(A);
  Schedule s({A, S});
  const Loop i = s.loops(S)[0], t = s.loops(S)[1];
  expect_refusal(s, [&] { s.vectorize(t); },
                 {"vectorize(j)", "needs the ones before it", "split or unrolled"});
  expect_refusal(s, [&] { s.bind_thread(t, thread_x); }, {"needs the ones before it"});
  expect_refusal(s, [&] { s.fuse(i, t); }, {"j is a recurrence"});
  expect_refusal(s, [&] { s.cache_write(S, t); }, {"outside those of its recurrence"});
  expect_refusal(s, [&] { s.cache_shared(S, t); }, {"would be out of date"});
  const auto parts = s.split(t, 2);
  expect_refusal(s, [&] { s.reorder(parts[1], parts[0]); }, {"jo must stay outside ji"});
}

TEST(Recurrence, MistakesAreRefusedAtDefinition) {
  const auto define = [](const auto& element, RecurrenceOptions options = {}) {
    return [=] { recurrence({8}, i32, element, "R", options); };
  };
  const auto previous = [](const auto& self, const auto& t) { return select(t > 0, self(t - 1), 1); };
  expect_error<DefinitionError>(define([](const auto& self, const auto& t) { return self(t); }),
                                {"R reads R[i]", "may not have been computed yet", "smaller values of i"});
  expect_error<DefinitionError>(define([](const auto& self, const auto& t) { return self(t - 1); }),
                                {"can be negative"});
  expect_error<DefinitionError>(define(previous, {.reverse = true}), {"larger values of i"});
  expect_error<DefinitionError>(define(previous, {.axis = 1}), {"no axis 1"});
  expect_error<DefinitionError>(
      define([&](const auto& self, const auto& t) { return previous(self, t) * 0.5; }),
      {"declared i32", "f32", "only cast() narrows"});
  const Expr n = size_var("n");
  const auto paths = [](const auto& self, const auto& i, const auto& j) {
    return select(i > 0 && j > 0, self(i - 1, j) + self(i, j - 1), 1);
  };
  expect_error<DefinitionError>([&] { recurrence({n, n}, i32, paths, "R"); },
                                {"R reads R[i - 1, j]", "smaller values of j"});
}

}  // namespace
}  // namespace lanewise::testing
