// What TMA feeds besides a plain product: tiles that data chooses, trips that differ, and mixed transports.
#include "lanewise/lanewise.h"
#include "tests/support/errors.h"
#include "tests/support/findings.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

void expect_right(const Schedule& s, CheckOptions options = {}) {
  options.runners = with_matrix_devices({"simulate:host:sm_90", "host:sm_90"});
  expect_correct(s, options);
}

void expect_only_tma(const Schedule& s) {
  const Kernel kernel = build(s, "cuda:sm_90");
  EXPECT_THAT(fall_backs_of(kernel), IsEmpty());
  EXPECT_THAT(kernel.source("asm"), HasSubstr("cp.async.bulk.tensor"));
}

TEST(Tma, LoadsTheTileOfOneExpert) {
  const Tensor X = placeholder({200, 72}, bf16, "X"), W = placeholder({5, 40, 72}, bf16, "W"),
               expert = placeholder({4}, i32, "expert");
  const ReduceAxis k = reduce_axis(72, "k");
  const Tensor Y = compute(
      {200, 40}, [&](Expr t, Expr j) { return sum(X(t, k) * W(clamp(expert(t / 64), 0, 4), j, k), k); }, "Y");
  for (const int persistent : {0, 1}) {
    const Schedule s = tensorized({X, W, expert, Y}, {warpgroup, 1, 1, 64, 32, 32, 3, persistent});
    EXPECT_THAT(s.str(), HasSubstr("shared W_shared: bf16[1, 32, 32]"));
    expect_right(s, {.inputs = {{"expert", [](int64_t n) { return static_cast<double>(n * 3 % 7 - 1); }}}});
    expect_only_tma(s);
  }
}

TEST(Tma, AGuardedPageMayLieAnywhere) {
  const Tensor Q = placeholder({64, 32}, f16, "Q"), K = placeholder({3, 16, 32}, f16, "K"),
               table = placeholder({4}, i64, "table");
  const ReduceAxis k = reduce_axis(32, "k");
  const Tensor S = compute(
      {64, 64},
      [&](Expr i, Expr j) {
        const Expr page = table(j / 16);
        return select(page >= 0 && page < 3, sum(Q(i, k) * K(page, j % 16, k), k), -1);
      },
      "S");
  const auto pages = [](int64_t n) {
    return n == 1 ? -0x1p40 : n == 2 ? 0x1p32 : 2.0 - static_cast<double>(n) / 3;
  };
  expect_right(tensorized({Q, K, table, S}, {warpgroup, 1, 1, 64, 16, 16, 2}),
               {.inputs = {{"table", pages}}});
}

TEST(Tma, APageOutsideTheTensorIsPadding) {
  const Tensor Q = placeholder({64, 32}, f16, "Q"), K = placeholder({3, 16, 32}, f16, "K"),
               table = placeholder({4}, i64, "table");
  const Tensor paged = compute(
      {64, 32},
      [&](Expr j, Expr d) {
        const Expr page = table(j / 16);
        return select(page >= 0 && page < 3, K(page, j % 16, d), 0);
      },
      "paged");
  const ReduceAxis k = reduce_axis(32, "k");
  const Tensor S = compute({64, 64}, [&](Expr i, Expr j) { return sum(Q(i, k) * paged(j, k), k); }, "S");
  Schedule s({Q, K, table, S});
  s.compute_inline(paged);
  const auto [i, j, depth] = s.loops<3>(S);
  const auto [group, rows] = s.split(i, 64);
  const auto [page, columns] = s.split(j, 16);
  const auto [step, terms] = s.split(depth, 16);
  s.reorder(page, group, step, rows, columns, terms);
  s.bind_thread(page, block_x);
  s.bind_thread(group, warpgroup);
  s.tensorize(rows);
  s.cache_shared(Q, step);
  s.cache_shared(K, step);
  s.pipeline(step, 2);
  expect_right(s,
               {.inputs = {{"table", [](int64_t n) { return std::array{2.0, -0x1p40, 0x1p32, 1.0}[n]; }}}});
}

TEST(Tma, AnInnerLoopWithNoTripsStillFreesItsSlot) {
  const Tensor A = placeholder({8, 2, 64, 32}, f16, "A"), B = placeholder({8, 2, 16, 32}, f16, "B"),
               counts = placeholder({1}, i32, "counts");
  const ReduceAxis r = reduce_axis(8, "r"), p = reduce_axis(clamp(counts(0), 0, 2), "p"),
                   k = reduce_axis(32, "k");
  const Tensor C =
      compute({64, 16}, [&](Expr i, Expr j) { return sum(A(r, p, i, k) * B(r, p, j, k), {r, p, k}); }, "C");
  Schedule s({A, B, counts, C});
  const auto [i, j, step, part, terms] = s.loops<5>(C);
  const auto [group, rows] = s.split(i, 64);
  s.reorder(group, step, part, rows, j, terms);
  s.bind_thread(group, warpgroup);
  s.tensorize(rows);
  s.cache_shared(A, step);
  s.cache_shared(B, step);
  s.pipeline(step, 2);
  for (const double count : {0, 1, 2})
    expect_right(s, {.inputs = {{"counts", [=](int64_t) { return count; }}}});
}

/// The rows of a tile sum over as many terms as `length` says.
Arguments ragged(int64_t rows, const std::function<Expr(const Expr& tile, const Tensor& lengths)>& length) {
  const Tensor A = placeholder({rows, 128}, bf16, "A"), B = placeholder({128, 16}, bf16, "B"),
               lengths = placeholder({rows / 64}, i32, "lengths");
  const auto element = [&](Expr i, Expr j) {
    const ReduceAxis k = reduce_axis(length(i / 64, lengths), "k");
    return sum(A(i, k) * B(k, j), k);
  };
  return {A, B, lengths, compute({rows, 16}, element, "C")};
}

TEST(Tma, RingsRunOnAcrossTilesWhoseTripsDiffer) {
  // More tiles than the machine has room for, so that a block takes several.
  const int64_t rows = int64_t{64} * 140;
  const MatrixTiles tiles = {warpgroup, 1, 1, 64, 16, 64, 12, 1};
  for (const auto& length : std::vector<std::function<Expr(const Expr&, const Tensor&)>>{
           [](const Expr& tile, const Tensor&) { return tile % 3 * 64; },
           [](const Expr& tile, const Tensor& lengths) {
             return minimum(cast(lengths(tile), i64) + 1, 2) * 64;
           }}) {
    const Schedule s = tensorized(ragged(rows, length), tiles);
    expect_right(s);
    EXPECT_EQ(*ir::as_integer(build(s, "cuda:sm_90").program().launches[0].grid[0]), 132);
    expect_only_tma(s);
  }
}

TEST(Tma, TermsPastARaggedEndAreNotSummed) {
  const Arguments arguments = ragged(
      256, [](const Expr& tile, const Tensor& lengths) { return minimum(cast(lengths(tile), i64), 128); });
  const auto nan_from = [](int64_t k) {
    return k >= 70 ? std::numeric_limits<double>::quiet_NaN() : static_cast<double>(k % 5 - 2);
  };
  const CheckOptions options = {
      .inputs = {{"lengths", [](int64_t n) { return std::array{70.0, -3.0, 32.0, 5.0}[n]; }},
                 {"A", [&](int64_t n) { return nan_from(n % 128); }},
                 {"B", [&](int64_t n) { return nan_from(n / 16); }}}};
  const Schedule s = tensorized(arguments, {warpgroup, 1, 1, 64, 16, 32, 2, 1});
  expect_right(s, options);
  expect_only_tma(s);
  expect_right(tensorized(arguments, {warpgroup, 1, 1, 64, 16, 32, 1}), options);

  const Schedule paired = tensorized(arguments, {warpgroup, 1, 1, 64, 16, 32, 2, 2});
  expect_right(paired, options);
  EXPECT_THAT(fall_backs_of(build(paired, "cuda:sm_90")), ElementsAre(HasSubstr("no multicast")));
}

TEST(Tma, ThreadsFillWhatItCannotInTheSameLoop) {
  const Tensor A = placeholder({128, 96}, f16, "A"), B = placeholder({96, 32}, f16, "B");
  const Tensor T = compute({128, 96}, [&](Expr i, Expr j) { return cast(A(i, j) + 1, f16); }, "T");
  const ReduceAxis k = reduce_axis(96);
  const Tensor C = compute({128, 32}, [&](Expr i, Expr j) { return sum(T(i, k) * B(k, j), k); }, "C");
  Schedule s({A, B, C});
  const auto [group, rows] = s.split(s.loops(C)[0], 64);
  const auto [step, terms] = s.split(s.loops(C)[3], 32);
  s.reorder(step, rows, s.loops(C)[2]);
  s.bind_thread(group, warpgroup);
  s.tensorize(rows);
  s.cache_shared(T, step);
  s.cache_shared(B, step);
  s.pipeline(step, 2);
  expect_right(s);
  const Kernel kernel = build(s, "cuda:sm_90");
  EXPECT_THAT(kernel.source("ir"), HasSubstr("tma_box(B"));
  EXPECT_THAT(
      fall_backs_of(kernel),
      ElementsAre(
          "no TMA: Threads move the tiles of T, and TMA does not: the tile is computed, and TMA only copies.",
          HasSubstr("no async copy: The tiles of T pass through registers")));
}

TEST(Tma, EachLossNamesItsCause) {
  const auto causes = [](const Arguments& arguments, int buffers) {
    return fall_backs_of(build(tensorized(arguments, {warpgroup, 1, 1, 64, 64, 64, buffers}), "cuda:sm_90"));
  };
  EXPECT_THAT(causes(matmul(64, 64, 67), 2),
              Contains(HasSubstr("rows may not start on 16-byte boundaries of A")));
  EXPECT_THAT(causes(matmul(64, 64, 67), 2),
              Contains(HasSubstr("a thread moves only 2 aligned bytes at a time")));
  EXPECT_THAT(causes(matmul(64, 64, 128), 1), Contains(HasSubstr("no loop is pipelined")));
  EXPECT_THAT(causes(matmul(64, 64, 128), 2), IsEmpty());
}

}  // namespace
}  // namespace lanewise::testing
