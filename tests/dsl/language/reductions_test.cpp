// What reductions mean, and that no schedule changes it.

#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

/// The ways in which the terms of a row can be brought together.
std::vector<Schedule> ways_to_reduce(const RowReduction& row) {
  std::vector<Schedule> ways(5, row.s);
  ways[0].bind_thread(row.i, block_x);
  ways[1].vectorize(ways[1].split(row.k, 4)[1]);
  ways[2].rfactor(ways[2].split(row.k, 8)[1]);
  ways[3].bind_thread(ways[3].split(row.k, 48)[1], thread_x);
  ways[4].bind_thread(row.k, lane);
  return ways;
}

TEST(Reductions, EachHasItsValue) {
  const auto expect = [](const RowReduction::Reduce& reduce, const std::vector<double>& wanted) {
    expect_values(RowReduction(2, 4, reduce).s, listed(wanted),
                  {.inputs = {{"A", listed({2, -3, 5, -3, 1, not_a_number, 4, 4})}}});
  };
  expect(sum, {1, not_a_number});
  expect(prod, {90, not_a_number});
  expect(reduce_max, {5, not_a_number});
  expect(reduce_min, {-3, not_a_number});
  expect(reduce_fmax, {5, 4});
  expect(reduce_fmin, {-3, 1});
  expect(argmax, {2, 1});
  expect(argmin, {1, 1});
}

TEST(Reductions, AMaskedTermAddsNothing) {
  const auto expect = [](const RowReduction::Reduce& reduce, const std::vector<double>& wanted) {
    const auto masked = [&](const Expr& x, const ReduceAxes& k) {
      return reduce(x, k.where(k[0] != 1).where(x < 5));
    };
    for (const Schedule& s : ways_to_reduce(RowReduction(2, 4, masked)))
      expect_values(s, listed(wanted), {.inputs = {{"A", listed({2, not_a_number, 5, 3, 7, 1, 6, 9})}}});
  };
  expect(sum, {5, 0});
  expect(prod, {6, 1});
  expect(reduce_min, {2, inf});
  expect(argmax, {3, 0});
}

TEST(Reductions, AnEmptyOneGivesItsIdentity) {
  const auto expect = [](const RowReduction::Reduce& reduce, DType type, double identity) {
    for (const Expr& columns : {Expr(0), size_var("n")}) {
      for (const Schedule& s : ways_to_reduce(RowReduction(2, columns, reduce, type)))
        expect_values(s, all(identity), {.sizes = {{"n", 0}}, .runners = interpreters()});
    }
  };
  expect(sum, f32, 0);
  expect(prod, i32, 1);
  expect(reduce_max, f32, -inf);
  expect(reduce_max, i8, -128);
  expect(reduce_min, u8, 255);
  expect(reduce_fmax, f64, not_a_number);
  expect(argmax, f32, 0);
}

TEST(Reductions, NarrowTermsAreSummedIn32Bits) {
  const auto type_of = [](const RowReduction::Reduce& reduce, DType type) {
    return RowReduction(1, 2, reduce, type).S.dtype();
  };
  EXPECT_EQ(type_of(sum, bool_), i32);
  EXPECT_EQ(type_of(sum, i8), i32);
  EXPECT_EQ(type_of(prod, u16), u32);
  EXPECT_EQ(type_of(sum, i64), i64);
  EXPECT_EQ(type_of(reduce_max, i8), i8);
  EXPECT_EQ(type_of(reduce_max, bool_), bool_);
  EXPECT_EQ(type_of(argmin, f16), i64);
  expect_values(RowReduction(1, 300, sum, i8).s, all(30000), {.inputs = {{"A", all(100)}}});
  expect_values(RowReduction(2, 3, reduce_min, bool_).s, listed({0, 1}),
                {.inputs = {{"A", listed({1, 0, 1, 1, 1, 1})}}});
}

TEST(Reductions, HalvesAreSummedInSinglePrecision) {
  for (const DType type : {f16, bf16}) {
    auto [A, S, s, i, k] = RowReduction(1, 4096, sum, type);
    expect_values(s, all(4096), {.inputs = {{"A", all(1)}}});
    s.rfactor(s.split(k, 2)[1]);
    expect_values(s, all(4096), {.inputs = {{"A", all(1)}}});
  }
}

TEST(Reductions, NanAndInfinitySurviveEverySchedule) {
  const Values rows = [](int64_t n) {  // NaN first, in the middle and last; then only minus infinity
    return n == 0 || n == 37 + 18 || n == 3 * 37 - 1 ? not_a_number
           : n >= 3 * 37                             ? -inf
                                                     : static_cast<double>(n);
  };
  for (const Schedule& s : ways_to_reduce(RowReduction(4, 37, reduce_max)))
    expect_values(s, listed({not_a_number, not_a_number, not_a_number, -inf}), {.inputs = {{"A", rows}}});
}

TEST(Reductions, TheLowestPositionWinsUnderEverySchedule) {
  const Values rows = [](int64_t n) {  // ties at 13, 50 and 87; then only minus infinity
    return n >= 100 ? -inf : n % 37 == 13 ? 9 : static_cast<double>(n % 7);
  };
  for (const Schedule& s : ways_to_reduce(RowReduction(2, 100, argmax)))
    expect_values(s, listed({13, 0}), {.inputs = {{"A", rows}}});
}

TEST(Reductions, APositionOverSeveralAxesIsRowMajor) {
  const Tensor A = placeholder({3, 5}, i8, "A");
  const ReduceAxis y = reduce_axis(3, "y"), x = reduce_axis(5, "x");
  const Tensor P = compute({}, [&] { return argmin(A(y, x), {y, x}); }, "P");
  Schedule s({A, P});
  const auto [outer, inner] = s.loops<2>(P);
  s.reorder(inner, outer);
  expect_values(s, all(8), {.inputs = {{"A", [](int64_t n) { return n == 8 || n == 10 ? -128 : 0; }}}});
}

TEST(Reductions, StandAnywhereInAnExpression) {
  const Tensor A = placeholder({3, 4}, f32, "A");
  const ReduceAxis k = reduce_axis(4, "k"), r = reduce_axis(3, "r");
  const CheckOptions counting = {.inputs = {{"A", counting_from(0)}}};
  const auto of_rows = [&](const auto& element) { return Schedule({A, compute({3}, element, "R")}); };
  expect_values(of_rows([&](const auto& i) { return sum(A(i, k), k) - 2 * reduce_max(A(i, k), k); }),
                listed({0, 8, 16}), counting);
  expect_values(of_rows([&](const auto& i) { return sum(A(i, k), k) + sum(A(r, i), r); }),
                listed({18, 37, 56}), counting);
  expect_values(of_rows([&](const auto& i) { return reduce_max(sum(A(r, k), k) * A(i, r), r); }),
                listed({76, 228, 380}), counting);
  expect_values(of_rows([&](const auto& i) { return sum(reduce_max(A(i, k), k) - A(i, k), k); }), all(6),
                counting);
  expect_values(of_rows([&](const auto& i) { return A(i, clamp(argmin(-A(i, k), k), 0, 3)); }),
                listed({3, 7, 11}), counting);
  expect_values(of_rows([&](const auto& i) { return select(i > 0, sum(A(i - 1, k), k), -1); }),
                listed({-1, 6, 22}), counting);
}

TEST(Reductions, OneThatManyElementsShareIsDoneOnce) {
  const Tensor A = placeholder({3, 4}, f32, "A");
  const ReduceAxis k = reduce_axis(4, "k");
  const Tensor B =
      compute({3, 4}, [&](const auto& i, const auto& j) { return A(i, j) - reduce_max(A(i, k), k); }, "B");
  const Schedule s({A, B});
  ASSERT_EQ(s.stages().size(), 2U);
  EXPECT_EQ(s.stages()[0].name(), "B_reduce_max");
  expect_values(s, listed({-3, -2, -1, 0}), {.inputs = {{"A", counting_from(0)}}});
}

TEST(Reductions, AnExtentMayDependOnIndicesAndEarlierAxes) {
  const Tensor A = placeholder({6, 6}, i32, "A");
  const auto triangle = [&](const auto& i) {
    const ReduceAxis y = reduce_axis(i, "y"), x = reduce_axis(y + 1, "x");
    return sum(A(y, x), {y, x});
  };
  const Tensor T = compute({7}, triangle, "T");
  std::vector<Schedule> ways(5, Schedule({A, T}));
  const auto [i, y, x] = ways[0].loops<3>(T);
  ways[1].reorder(x, y, i);
  ways[2].bind_thread(ways[2].fuse(y, x), thread_x);
  ways[3].rfactor(y);
  ways[4].bind_thread(i, thread_x);
  ways[4].cache_shared(A, y);
  for (const Schedule& s : ways)
    expect_values(s, listed({0, 1, 3, 6, 10, 15, 21}), {.inputs = {{"A", all(1)}}});
}

TEST(Reductions, AnExtentMayDependOnData) {
  const Tensor starts = placeholder({5}, i32, "starts"), X = placeholder({10}, f32, "X");
  const auto segment = [&](const auto& i) {
    const ReduceAxis k = reduce_axis(starts(i + 1) - starts(i), "k");
    return sum(X(clamp(starts(i) + k, 0, 9)), k);
  };
  const Tensor S = compute({4}, segment, "S");
  Schedule s({starts, X, S});
  const auto loops = s.loops<2>(S);
  const Loop &i = loops[0], &k = loops[1];
  const CheckOptions options = {.inputs = {{"starts", listed({0, 3, 3, 10, 8})}, {"X", counting_from(1)}}};
  const Values sums = listed({6, 0, 49, 0});
  expect_values(s, sums, options);
  expect_refusal(s, [&] { s.reorder(k, i); }, {"the extent of k depends on data", "minimum()"});
  expect_refusal(s, [&] { s.unroll(k); }, {"k needs a constant extent"});
  expect_refusal(s, [&] { s.rfactor(k); }, {"depends on data"});
  expect_refusal(s, [&] { s.split(k, {2, infer}); }, {"only its outermost factor"});
  s.bind_thread(i, thread_y);
  s.bind_thread(s.split(k, 4)[1], thread_x);
  expect_values(s, sums, options);
}

TEST(Reductions, SeveralExtentsMayComeFromWideData) {
  const Expr n = size_var("n");
  const Tensor L = placeholder({n}, i64, "L");
  const auto square = [&](const auto& i) { return sum(1, {reduce_axis(L(i), "y"), reduce_axis(L(i), "x")}); };
  expect_values(Schedule({L, compute({n}, square, "S")}), listed({9, 0, 25}),
                {.sizes = {{"n", 3}}, .inputs = {{"L", listed({3, -1, 5})}}});
}

TEST(Reductions, ADataDependentExtentWithABoundTakesAnySchedule) {
  const Tensor L = placeholder({3}, i64, "L"), X = placeholder({3, 6}, f32, "X");
  const auto prefix = [&](const auto& i) {
    const ReduceAxis k = reduce_axis(minimum(L(i), 6), "k");
    return reduce_max(X(i, k), k);
  };
  const Tensor M = compute({3}, prefix, "M");
  std::vector<Schedule> ways(3, Schedule({L, X, M}));
  const auto [i, k] = ways[0].loops<2>(M);
  ways[0].reorder(k, i);
  ways[1].bind_thread(k, thread_x);
  ways[2].rfactor(ways[2].split(k, 4)[0]);
  for (const Schedule& s : ways)
    expect_values(s, listed({1, -inf, 17}),
                  {.inputs = {{"L", listed({2, -5, 99})}, {"X", counting_from(0)}}});
}

TEST(Reductions, AnExtentOnTheSideNotTakenCostsNothing) {
  const Tensor L = placeholder({3}, i64, "L"), X = placeholder({6}, f32, "X");
  const auto checked_sum = [&](const auto& i) {
    const ReduceAxis k = reduce_axis(L(i), "k");
    return select(L(i) > 6, -1, sum(X(k), k));
  };
  expect_values(Schedule({L, X, compute({3}, checked_sum, "S")}), listed({2, -1, 6}),
                {.inputs = {{"L", listed({2, 1e14, 6})}, {"X", all(1)}}});
}

TEST(Reductions, NorDoesItWhereAReductionPicksTheSide) {
  const Tensor L = placeholder({3}, i64, "L"), X = placeholder({6}, f32, "X");
  const ReduceAxis r = reduce_axis(2, "r"), any = reduce_axis(3, "any");
  const auto checked_sum = [&](const Expr& i, const Expr& length) {
    const ReduceAxis k = reduce_axis(L(i), "k");
    return select(length > 7, -1, sum(X(k % 6), k));
  };
  const auto own_sum = [&](const Expr& i) { return checked_sum(i, reduce_max(L(i) + r, r)); };
  const auto expect_sums = [&](const Tensor& sums, size_t loops, const auto& expected) {
    const Schedule s({L, X, sums});
    EXPECT_EQ(s.loops(sums).size(), loops);  // as saved traces have them
    expect_values(s, expected, {.inputs = {{"L", listed({2, 1e14, 6})}, {"X", all(1)}}});
  };
  expect_sums(compute({3}, own_sum, "own"), 2, listed({2, -1, 6}));
  expect_sums(compute({1}, [&](const Expr&) { return sum(own_sum(any), any); }, "nested"), 2, listed({7}));
  expect_sums(compute(
                  {3}, [&](const Expr& i) { return checked_sum(i, reduce_max(L(any), any)); }, "hoisted"),
              2, all(-1));
}

TEST(Reductions, MistakesAreRefusedAtDefinition) {
  const Tensor A = placeholder({4}, f32, "A");
  const ReduceAxis k = reduce_axis(4, "k");
  expect_error<DefinitionError>([&] { compute({1}, [&](const auto&) { return A(k); }, "B"); },
                                {"B uses k", "nor inside a reduction over it"});
  expect_error<DefinitionError>([&] { sum(A(k), {k, k}); }, {"sum is given the axis k twice"});
  expect_error<DefinitionError>([&] { sum(A(k), ReduceAxes{}); }, {"sum takes 1 to 8 axes, not 0"});
  expect_error<DefinitionError>([] { reduce_axis(-1, "r"); }, {"the extent of r is -1"});
  expect_error<DefinitionError>([] { reduce_axis(2.5, "r"); }, {"the extent of r must be an integer"});
}

TEST(ReductionLoops, MayBeVectorizedOrOutsideTheBlocks) {
  const CheckOptions ones = {.inputs = {{"A", all(1)}}};
  RowReduction few(5, 32), many(70, 32);
  few.s.vectorize(few.s.split(few.k, 4)[1]);
  expect_values(few.s, all(32), ones);
  many.s.reorder(many.k, many.i);
  many.s.bind_thread(many.s.split(many.i, 32)[0], block_x);
  expect_values(many.s, all(32), ones);
}

TEST(ReductionLoops, BoundToBlocksPointToRfactor) {
  RowReduction row(5, 32);
  expect_refusal(row.s, [&] { row.s.bind_thread(row.k, block_x); },
                 {"bind_thread(k", "k is a reduction", "rfactor(k)", "for k in range(32):  # <--- here"});
  row.s.rfactor(row.k);
  row.s.bind_thread(row.k, block_x);
  expect_values(row.s, all(32), {.inputs = {{"A", all(1)}}});
}

TEST(ReductionLoops, OutsideMoreSumsThanRegistersHoldUseMemory) {
  auto [A, S, s, i, k] = RowReduction(1100, 3);
  s.reorder(k, i);
  EXPECT_EQ(lowered(s).workspace.size(), 1U);
  expect_correct(s);
}

TEST(AcrossThreads, AnyWidthKeepsRowsApart) {
  for (const int64_t width : {1, 7, 33, 48, 96, 100}) {
    for (const int64_t rows : {1, 3}) {
      const Runners runners = width == 33 || width == 48 ? default_runners() : interpreters();
      const auto bound = [&](const RowReduction::Reduce& reduce) {
        RowReduction row(rows, width, reduce);
        row.s.bind_thread(row.i, thread_y);
        row.s.bind_thread(row.k, thread_x);
        return row.s;
      };
      const auto total = static_cast<double>(width * (width + 1)) / 2;
      const Values scaled = [&](int64_t n) { return (n % width + 1) * (n / width + 1); };
      expect_values(bound(sum), counting_from(total, total), {.runners = runners, .inputs = {{"A", scaled}}});
      expect_values(bound(reduce_max), counting_from(-1, static_cast<double>(-width)),
                    {.runners = runners, .inputs = {{"A", counting_from(-1, -1)}}});
    }
  }
}

TEST(AcrossThreads, NoWaveSizeIsAssumed) {
  auto [A, S, s, i, k] = RowReduction(1, 128);
  s.bind_thread(k, thread_x);
  Runners runners = default_runners();
  runners.insert(runners.end(), {"host:gfx1100", "simulate:rocm:gfx900", "simulate:opencl:intel"});
  expect_values(s, all(128), {.runners = runners, .inputs = {{"A", all(1)}}});
  EXPECT_EQ(count_statements<ir::Shuffle>(lowered(s, "cuda:sm_90").launches[0].body), 5);
  EXPECT_EQ(count_statements<ir::Shuffle>(lowered(s, "rocm:gfx942").launches[0].body), 6);
  EXPECT_EQ(count_statements<ir::Shuffle>(lowered(s, "opencl:intel").launches[0].body), 0);
}

TEST(AcrossThreads, AlongAnyAxes) {
  using Axes = std::array<ThreadAxis, 3>;
  for (const Axes& axes : {Axes{thread_x, thread_y, thread_z}, Axes{thread_y, thread_z, thread_x},
                           Axes{warpgroup, warp, lane}, Axes{lane, warp, warpgroup}}) {
    auto [A, S, s, i, k] = RowReduction(2, 50, argmax, i64);
    const auto [serial, outer, inner] = s.split(k, {infer, 3, 2});
    s.bind_thread(i, axes[0]);
    s.bind_thread(outer, axes[1]);
    s.bind_thread(inner, axes[2]);
    expect_correct(s);
  }
}

TEST(AcrossThreads, AWarpNeedsNoBarrier) {
  auto [A, S, s, i, k] = RowReduction(7, size_var("n"));
  const auto [block, row] = s.split(i, 4);
  s.bind_thread(block, block_x);
  s.bind_thread(row, warp);
  s.bind_thread(k, lane);
  EXPECT_EQ(count_statements<ir::Barrier>(lowered(s).launches[0].body), 0);
  expect_correct(s, {.sizes = {{"n", 70}}});
}

TEST(Rfactor, FactorsTheSumAndNotItsTerms) {
  const auto squares = [](const Expr& x, const ReduceAxes& k) { return sum(x * x, k); };
  const auto negated = [](const Expr& x, const ReduceAxes& k) { return sum(-x, k); };
  for (const auto& [reduce, wanted] :
       {std::pair<RowReduction::Reduce, double>(squares, 204), {negated, -36}}) {
    auto [A, S, s, i, k] = RowReduction(1, 8, reduce, i32);
    const Tensor partial = s.rfactor(s.split(k, 2)[1]);
    EXPECT_EQ(partial.buffer()->shape, (ir::Exprs{2, 1}));
    expect_values(s, all(wanted), {.inputs = {{"A", counting_from(1)}}});
  }
}

TEST(Rfactor, SplitsAProductOverBlocksAndRepeatsItsBits) {
  auto [A, B, C, s] = Matmul(1, 512, 8192);
  const Loop part = s.split(s.loops(C)[2], {16, infer})[0];
  const Tensor partial = s.rfactor(part);
  const auto [block, thread] = s.split(s.loops(partial)[2], 128);
  s.bind_thread(part, block_y);
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  std::vector<float> a(8192), b(a.size() * 512), first(512), second(512);
  for (size_t n = 0; n < b.size(); ++n) a[n % a.size()] = b[n] = 1 / static_cast<float>(n % 97 + 3);
  const Kernel kernel = build(s, best_target());
  kernel(view(a, {1, 8192}), view(b, {8192, 512}), view(first, {1, 512}));
  kernel(view(a, {1, 8192}), view(b, {8192, 512}), view(second, {1, 512}));
  EXPECT_EQ(first, second);
  for (size_t j = 0; j < first.size(); ++j) {
    double exact = 0;
    for (size_t k = 0; k < a.size(); ++k) exact += double{a[k]} * b[k * 512 + j];
    ASSERT_NEAR(first[j], exact, 1e-5 * exact);
  }
}

TEST(Rfactor, TakesARunTimeExtentAndCanBeRepeated) {
  auto [A, S, s, i, k] = RowReduction(3, size_var("n"), argmin);
  s.rfactor(s.split(k, 8)[0]);
  s.rfactor(s.split(s.loops(S)[1], 2)[1]);
  EXPECT_EQ(s.stages().size(), 3U);
  for (const int64_t n : {0, 1, 43}) expect_correct(s, {.sizes = {{"n", n}}, .runners = interpreters()});
  expect_correct(s, {.sizes = {{"n", 43}}});
}

TEST(Rfactor, RefusesOtherLoops) {
  RowReduction row(4, 32);
  Schedule& s = row.s;
  expect_refusal(s, [&] { s.rfactor(row.i); }, {"rfactor(i)", "i is not a reduction loop"});
  const auto parts = s.split(row.k, 8);
  s.bind_thread(parts[1], thread_x);
  expect_refusal(s, [&] { s.rfactor(parts[0]); }, {"ki is already bound to thread_x", "use rfactor first"});
}

}  // namespace
}  // namespace lanewise::testing
