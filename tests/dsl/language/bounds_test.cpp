// Every read is proved in bounds, or checked at the call.
#include "dsl/language/solver.h"
#include "ir/definition.h"
#include "ir/printer.h"
#include "tests/support/examples.h"
#include "tests/support/random_index.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using Function = std::function<Expr(const Expr&)>;

size_t requirements_of(const Tensor& tensor) { return tensor.buffer()->definition->requirements.size(); }

TEST(Reads, AreProvedInBoundsAtAnySize) {
  const Expr n = size_var("n"), m = size_var("m");
  const Tensor A = placeholder({n}, f32, "A"), flat = placeholder({n * m}, f32, "flat");
  const std::vector<Function> reads = {
      [&](const Expr& i) { return A(n - 1 - i); },
      [&](const Expr& i) { return A(i / 2) + A((i + 5) % n); },
      [&](const Expr& i) { return A(clamp(i - 3, 0, n - 1)) + A(minimum(i + 1, n - 1)); },
      [&](const Expr& i) { return select(i >= 1 && i + 1 < n, A(i - 1) + A(i + 1), 0); },
      [&](const Expr& i) { return select(i == 0 || i == n - 1, 0, A(i - 1) + A(i + 1)); },
      [&](const Expr& i) { return select(2 * i < n, A(2 * i), A(abs(i - 1))); },
      [&](const Expr& i) { return A(select(i % 2 == 1, i - 1, i)); },
      [&](const Expr& i) {
        const ReduceAxis k = reduce_axis(n - i, "k"), j = reduce_axis(m, "j");
        return sum(A(i + k), k) + sum(flat(i * m + j), j);
      }};
  for (size_t at = 0; at < reads.size(); ++at) EXPECT_EQ(requirements_of(compute({n}, reads[at])), 0U) << at;
}

TEST(Reads, ThatLeaveTheTensorAreRefusedAtDefinition) {
  for (const Expr& n : {Expr(8), size_var("n")}) {
    const Tensor A = placeholder({n, 4}, f32, "A");
    const auto refused = [&](const Function& element, const std::string& reason) {
      expect_error<DefinitionError>([&] { compute({n}, element, "B"); }, {"B reads A[", reason, "select()"});
    };
    refused([&](const Expr& i) { return A(i - 1, 0); }, "i - 1 can be negative in dimension 0");
    refused([&](const Expr& i) { return A(i + 1, 0); }, "i + 1 must stay below " + n.str());
    refused([&](const Expr& i) { return A(i, 4); }, "4 must stay below 4 in dimension 1");
    refused([&](const Expr& i) { return select(i > 0, 0, A(i - 1, 0)); }, "can be negative");
    refused([&](const Expr& i) { return select(A(i - 1, 0) > 0 && i > 0, 1, 0); }, "can be negative");
  }
}

TEST(Reads, ThatFitOnlySomeSizesAreCheckedAtTheCall) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, f32, "A");
  const Tensor B = compute({n}, [&](const auto& i) { return A(i / 3 * 3 + 2); }, "B");
  const Schedule s({A, B});
  expect_values(s, listed({2, 2, 2, 5, 5, 5}), {.sizes = {{"n", 6}}, .inputs = {{"A", counting_from(0)}}});
  std::vector<float> a(7), b(7);
  expect_error<CallError>([&] { build(s, "host")(a, b); }, {"B reads A[", "must stay below n"});
}

TEST(Reads, AShapeThatWouldBeNegativeIsRefusedAtTheCall) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, f32, "A");
  const Tensor D = compute({n - 2}, [&](const auto& i) { return A(i + 2) - A(i); }, "D");
  const ReduceAxis k = reduce_axis(n - 2, "k");
  const Schedule s({A, compute({1}, [&](const auto&) { return sum(D(k), k); }, "S")});
  expect_values(s, all(0), {.sizes = {{"n", 2}}});
  std::vector<float> a(1), total(1);
  expect_error<CallError>([&] { build(s, "host")(a, total); }, {"dimension 0 of D", "must not be negative"});
}

TEST(Sizes, ThatWentThroughAnotherTypeCountAsData) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n}, f32, "A");
  const CheckOptions counting = {.sizes = {{"n", 9}}, .inputs = {{"A", counting_from(1)}}};
  for (const Expr& four : {cast(n * 0.5, i32), cast(n, i32) - 5, n >> (n % 2)}) {
    expect_error<DefinitionError>([&] { placeholder({four}, f32, "X"); },
                                  {"a dimension of X", "integer arithmetic"});
    expect_error<DefinitionError>([&] { compute({}, [&] { return A(four); }, "B"); },
                                  {"B reads A[", "clamp()"});
    const Tensor middle = compute({}, [&] { return select(n > 0, A(clamp(four, 0, n - 1)), 0); });
    expect_values(Schedule({A, middle}), all(5), counting);
    const ReduceAxis k = reduce_axis(minimum(four, n), "k");
    expect_values(Schedule({A, compute({}, [&] { return sum(A(k), k); })}), all(10), counting);
  }
}

TEST(Gathers, NeedClampOrSelect) {
  const Tensor T = placeholder({10}, f32, "T"), I = placeholder({4}, i32, "I");
  const auto refused = [](const Function& element) {
    expect_error<DefinitionError>([&] { compute({4}, element, "G"); },
                                  {"G reads T[", "needs clamp() or select()"});
  };
  refused([&](const Expr& i) { return T(I(i)); });
  refused([&](const Expr& i) { return select(I(i) < 10, T(I(i)), 0); });
  refused([&](const Expr& i) { return T(minimum(abs(I(i)), 9)); });  // the lowest i32 is its own abs
  refused([&](const Expr& i) { return select(I(i) >= 0 && I(i) + 1 < 10, T(I(i)), 0); });  // the sum may wrap
  expect_error<DefinitionError>([&] { T(T(0)); }, {"an index of T must be an integer"});
}

TEST(Gathers, AtAFloatAreBoundedAfterTheCast) {
  const Tensor T = placeholder({10}, f32, "T"), F = placeholder({4}, f32, "F");
  expect_error<DefinitionError>(
      [&] { compute({4}, [&](const auto& i) { return T(cast(clamp(F(i), 0, 9), i32)); }, "G"); },
      {"G reads T[", "Bounds on a float do not count", "after the cast"});
  const Tensor G = compute({4}, [&](const auto& i) { return T(clamp(cast(F(i), i32), 0, 9)); }, "G");
  expect_values(Schedule({T, F, G}), listed({0, 2, 0, 9}),
                {.inputs = {{"T", counting_from(0)}, {"F", listed({-inf, 2.5, not_a_number, 1e20})}}});
}

TEST(Gathers, AMaskBoundsAnyIntegerType) {
  for (const DType type : {u8, i32, u32, i64, u64}) {
    const Tensor T = placeholder({8}, f32, "T"), I = placeholder({3}, type, "I");
    const Tensor G = compute({3}, [&](const auto& i) { return T(I(i) & 7); }, "G");
    expect_values(Schedule({T, I, G}), listed({0, 5, 7}),
                  {.inputs = {{"T", counting_from(0)}, {"I", listed({-inf, 13, inf})}}});
    expect_error<DefinitionError>([&] { compute({3}, [&](const auto& i) { return T(I(i) & 8); }, "G"); },
                                  {"G reads T[", "must stay below 8"});
  }
}

TEST(Gathers, AProductOfAxesFromDataHasNoBound) {
  const Tensor T = placeholder({10}, f32, "T"), L = placeholder({2}, i64, "L");
  const ReduceAxis y = reduce_axis(L(0), "y"), x = reduce_axis(L(1), "x");
  expect_error<DefinitionError>([&] { compute({}, [&] { return sum(T(y * x), {y, x}); }, "S"); },
                                {"S reads T[", "clamp()"});
  const Tensor S = compute({}, [&] { return sum(T(y * x % 10), {y, x}); }, "S");
  expect_values(Schedule({T, L, S}), all(18), {.inputs = {{"T", counting_from(0)}, {"L", listed({3, 4})}}});
}

TEST(Gathers, TakeAnyIntegerTypeAndAnyValue) {
  for (const DType type : {i8, u8, i32, u32, i64, u64}) {
    const Tensor T = placeholder({10}, f32, "T"), I = placeholder({5}, type, "I");
    const Tensor G =
        compute({5}, [&](const auto& i) { return T(clamp(I(i), 0, 9)) + 100 * T(I(i) % 1); }, "G");
    Schedule s({T, I, G});
    spread(s, s.loops(G)[0], 2, 2);
    expect_values(s, listed({0, 0, 3, 9, 9}),
                  {.inputs = {{"T", counting_from(0)}, {"I", listed({-inf, 0, 3, 10, inf})}}});
  }
}

TEST(Gathers, ReadOnlyTheTakenSideOfASelect) {
  for (const DType type : {i32, u32, i64}) {
    const Expr n = size_var("n");
    const Tensor T = placeholder({n, 3}, f32, "T"), I = placeholder({4}, type, "I");
    const Tensor G =
        compute({4}, [&](const auto& i) { return select(I(i) >= 1 && I(i) < n, T(I(i), 2), -1); }, "G");
    expect_values(
        Schedule({T, I, G}), listed({-1, 5, -1, -1}),
        {.sizes = {{"n", 2}}, .inputs = {{"T", counting_from(0)}, {"I", listed({-inf, 1, 2, inf})}}});
  }
}

TEST(Gathers, MayShiftAnIndexThatASelectHasChecked) {
  for (const DType type : {i8, u8, i32, i64, u64}) {
    const Tensor T = placeholder({10}, f32, "T"), I = placeholder({5}, type, "I");
    const auto from_one = [&](const auto& i) {
      return type == u64 ? select(I(i) - 1 >= 10, -1, T(I(i) - 1))
                         : select(I(i) >= 1 && I(i) <= 10, T(I(i) - 1), -1);
    };
    expect_values(Schedule({T, I, compute({5}, from_one, "G")}), listed({-1, 0, 9, -1, -1}),
                  {.inputs = {{"T", counting_from(0)}, {"I", listed({-inf, 1, 10, 11, inf})}}});
  }
}

TEST(Gathers, NeedNoGuardWhereTheTypeIsOne) {
  const Tensor T = placeholder({256}, f32, "T"), I = placeholder({3}, u8, "I");
  const Tensor G = compute({3}, [&](const auto& i) { return T(I(i)) + T(cast(I(i) > 7, i32) * 255); }, "G");
  expect_values(Schedule({T, I, G}), listed({0, 7, 510}),
                {.inputs = {{"T", counting_from(0)}, {"I", listed({0, 7, 255})}}});
}

TEST(Solver, NeverProvesWhatEnumerationRefutes) {
  int proofs = 0, impossible = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    RandomIndices random(seed);
    const RandomIndex excess = random.index(2), facts = random.condition(2);
    const ir::Expr condition = dsl::can_be_positive(excess.expr, facts.expr, random.loops());
    for (int64_t n = 0; n <= RandomIndices::largest_size; ++n) {
      bool happens = false;
      for (const Point& point : random.points(n))
        happens |= facts.value(point) != 0 && excess.value(point) > 0;
      const bool admitted = random.evaluate(condition, {0, 0, 0, n}) != 0;
      ASSERT_TRUE(admitted || !happens)
          << "seed " << seed << ", n = " << n << ": " << ir::to_string(excess.expr) << " given "
          << ir::to_string(facts.expr);
      impossible += happens ? 0 : 1;
      proofs += admitted ? 0 : 1;
    }
  }
  EXPECT_GT(proofs, impossible * 3 / 4) << "a solver that proves nothing is never wrong";
}

}  // namespace
}  // namespace lanewise::testing
