// Tuples, reducers, scans, scatters and time steps, as C++ spells them.
#include <cmath>

#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

Reducer linear() {
  return reducer([](const Tuple& a, const Tuple& b) { return Tuple{a[0] * b[0], a[1] * b[0] + b[1]}; },
                 {1, 0});
}

TEST(Tuples, OneStageGivesSeveralTensors) {
  const Tensor X = placeholder({3, 5}, i32, "X");
  const ReduceAxis k = reduce_axis(5, "k");
  const auto [low, high] =
      compute({3}, [&](const Expr& i) { return std::tuple(reduce_min(X(i, k), k), reduce_max(X(i, k), k)); },
              {"low", "high"});
  expect_values(Schedule({X, low, high}), counting_from(4, 5), {.inputs = {{"X", counting_from(0)}}});
}

TEST(Tuples, ARecurrenceReadsEachOfItsTensors) {
  const auto [a, b] = recurrence({7}, {i32, i32},
                                 [](const Tensors& self, const Expr& t) {
                                   return Tuple{select(t > 0, self[1](t - 1), 0),
                                                select(t > 0, self[0](t - 1) + self[1](t - 1), 1)};
                                 },
                                 {"a", "b"});
  expect_values(Schedule({a, b}), listed({1, 1, 2, 3, 5, 8, 13}));
}

TEST(Reducers, OneOfTheUsersOwnIsSharedAmongThreads) {
  const Tensor X = placeholder({2, 100}, u32, "X");
  const ReduceAxis k = reduce_axis(100, "k");
  const Reducer parity = reducer([](const Expr& a, const Expr& b) { return a ^ b; }, 0);
  const Tensor Y = compute({2}, [&](const Expr& i) { return reduce(parity, X(i, k), k); }, "Y");
  Schedule s({X, Y});
  s.bind_thread(s.split(s.loops(Y)[1], 32)[1], thread_x);
  expect_values(s, listed({100, 172}), {.inputs = {{"X", counting_from(1)}}});
}

TEST(Reducers, ABadOneIsRefusedWithItsCounterexample) {
  expect_error<DefinitionError>(
      [] { reducer([](const Expr& a, const Expr& b) { return a - b; }, 0, "minus"); },
      {"minus is not associative", "f(f(a, b), c) is"});
  const Tensor X = placeholder({4}, f32, "X");
  const ReduceAxis k = reduce_axis(4, "k");
  expect_error<DefinitionError>([&] { reduce(linear(), {X(k), X(k)}, k); }, {"is not commutative"});
}

TEST(Scans, RunEitherWayAndWithAReducer) {
  const Tensor X = placeholder({size_var("n")}, i32, "X");
  const auto term = [&](const Expr& i) { return X(i); };
  const CheckOptions ones = {.sizes = {{"n", 9000}}, .inputs = {{"X", all(1)}}};
  expect_values(Schedule({X, scan(X.shape(), term)}), counting_from(1), ones);
  expect_values(Schedule({X, scan(X.shape(), term, "Y", {.reverse = true})}), counting_from(9000, -1), ones);
  const auto [decay, H] = scan(X.shape(), [&](const Expr& i) { return Tuple{-X(i), X(i)}; }, {"decay", "H"},
                               {.combine = linear()});
  expect_values(Schedule({X, H}), listed({1, 0}), ones);
}

TEST(Scatters, TheLastPointWinsOrAllCombine) {
  const Tensor base = placeholder({4}, f32, "base"), X = placeholder({9}, f32, "X");
  const ReduceAxis k = reduce_axis(9, "k");
  const auto into = [&](const ScatterOptions& options) {
    return Schedule({base, X, scatter(base, {k % 3}, X(k), {k}, "Y", options)});
  };
  const CheckOptions data = {.inputs = {{"base", all(-1)}, {"X", counting_from(0)}}};
  expect_values(into({}), listed({6, 7, 8, -1}), data);
  expect_values(into({.combine = "sum"}), listed({8, 11, 14, -1}), data);
  expect_values(into({.combine = "max", .where = k < 5}), listed({3, 4, 2, -1}), data);
}

TEST(Iterate, CarriesOneStateOrSeveral) {
  const Tensor U = placeholder({5}, i32, "U"), V = placeholder({5}, i32, "V");
  const auto add = [](const Tensor& a, const Tensor& b) {
    return compute({5}, [&](const Expr& i) { return a(i) + b(4 - i); }, "added");
  };
  const CheckOptions ones = {.inputs = {{"U", all(1)}, {"V", all(1)}}};
  const auto doubled = [&](const Expr&, const Tensor& u) { return add(u, u); };
  expect_values(Schedule({U, V, iterate(U, 5, doubled)}), all(32), ones);
  const auto [u, v] = iterate(
      {U, V}, 5, [&](const Expr&, const Tensor& a, const Tensor& b) { return std::tuple(b, add(a, b)); },
      {"u", "v"});
  expect_values(Schedule({U, V, u, v}), all(13), ones);
}

TEST(Ops, TopKGivesValuesAndPositions) {
  const Tensor X = placeholder({1, 6}, f32, "X");
  const auto [values, positions] = ops::top_k(X, 3);
  expect_values(Schedule({X, values, positions}), listed({1, 4, 3}),
                {.inputs = {{"X", listed({0, 9, 2, 5, 9, 1})}}});
}

}  // namespace
}  // namespace lanewise::testing
