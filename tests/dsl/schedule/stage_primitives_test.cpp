// compute_at, compute_inline, reverse_compute_at and reverse_compute_inline.
#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

/// A producer, a 3 x 3 box sum of it, and a scaling of that.
struct StencilChain {
  Tensor A = placeholder({18, 18}, i32, "A");
  Tensor P = compute({18, 18}, [&](const auto& y, const auto& x) { return A(y, x) + 1; }, "P");
  ReduceAxis dy = reduce_axis(3, "dy"), dx = reduce_axis(3, "dx");
  Tensor box = compute(
      {16, 16}, [&](const auto& y, const auto& x) { return sum(P(y + dy, x + dx), {dy, dx}); }, "box");
  Tensor out = compute({16, 16}, [&](const auto& y, const auto& x) { return box(y, x) * 2; }, "out");
  Schedule s{{A, out}};

  void expect_right() const {
    expect_values(s, [](int64_t n) { return 18 * ((n / 16 + 1) * 18 + n % 16 + 2); },
                  {.inputs = {{"A", counting_from(0)}}});
  }
};

/// B = A + 1 and C = 2 B.
struct TwoStages {
  explicit TwoStages(const Shape& shape)
      : A(placeholder(shape, f32, "A")),
        B(compute_indexed(
            shape, [&](const Indices& at) { return A.at(at) + 1; }, "B")),
        C(compute_indexed(
            shape, [&](const Indices& at) { return B.at(at) * 2; }, "C")),
        s({A, C}) {}
  Tensor A, B, C;
  Schedule s;
};

TEST(ComputeAt, AStencilChainByRowsMayReuseItsStorage) {
  for (const Space scope : {local, shared}) {
    for (const bool slide : {false, true}) {
      StencilChain c;
      const auto [y, x] = c.s.loops<2>(c.out);
      c.s.bind_thread(x, thread_x);
      c.s.compute_at(c.box, y, {scope, slide});
      c.s.compute_at(c.P, y, {scope, slide});
      EXPECT_EQ(lowered(c.s).launches.size(), 1U);
      c.expect_right();
    }
  }
}

TEST(ComputeAt, SlidingComputesEachRowOnce) {
  for (const bool slide : {false, true}) {
    StencilChain c;
    const auto [y, x] = c.s.loops<2>(c.out);
    c.s.bind_thread(x, thread_x);
    c.s.compute_at(c.box, y);
    c.s.compute_at(c.P, y, {.slide = slide});
    const std::vector<ir::Recomputation> excess = lowered(c.s).launches[0].recomputations;
    const auto found = std::ranges::find(excess, "P", &ir::Recomputation::tensor);
    ASSERT_EQ(found == excess.end(), slide);
    if (!slide) {
      EXPECT_EQ(found->evaluated, ir::Expr(16 * 3 * 18));
    }
  }
}

TEST(ComputeAt, WindowsSlideOverWindows) {
  const Tensor A = placeholder({40, 6}, i32, "A");
  const Tensor P = compute({38, 6}, [&](const auto& y, const auto& x) { return A(y, x) - A(y + 2, x); }, "P");
  const Tensor Q =
      compute({35, 6}, [&](const auto& y, const auto& x) { return P(y, x) * P(y + 3, 5 - x); }, "Q");
  const Tensor R =
      compute({17, 6}, [&](const auto& y, const auto& x) { return Q(2 * y, x) + Q(2 * y + 2, x); }, "R");
  for (const auto& [first, second] : {std::pair(local, local), {shared, local}, {shared, shared}}) {
    Schedule s({A, R});
    const auto [y, x] = s.loops<2>(R);
    const auto [block, row] = s.split(y, 7);
    s.bind_thread(block, block_x);
    s.bind_thread(x, thread_x);
    s.compute_at(Q, row, {second, true});
    s.compute_at(P, row, {first, true});
    s.cache_shared(A, row, {.slide = true});
    expect_correct(s);
  }
}

TEST(ComputeAt, UsesRegistersInsideAllThreadLoopsAndSharedMemoryOtherwise) {
  for (const size_t depth : {0, 1}) {
    auto [A, B, C, s] = TwoStages({100});
    spread(s, s.loops(C)[0], 8, 4);
    s.compute_at(B, s.loops(C)[depth]);
    expect_mentions(s.str(), {depth == 0 ? "shared B_shared: f32[32]" : "local B_local: f32[4]"});
    expect_correct(s);
  }
}

TEST(ComputeAt, TheRegionUnderAFusedLoopIsTight) {
  for (const int64_t factor : {16, 12}) {
    for (const Space scope : {local, shared}) {
      auto [A, B, C, s] = TwoStages({20, 8});
      const Loop outer = s.split(s.fuse(s.loops(C)), factor)[0];
      s.compute_at(B, outer, {scope});
      const ir::Program program = lowered(s);
      // Registers hold just what is read, and shared memory whole rows.
      EXPECT_EQ(tile_elements(program, "B", scope), scope == local ? factor : 16) << s;
      EXPECT_EQ(program.launches[0].recomputations.empty(), factor == 16);
      expect_correct(s, {.runners = interpreters()});
    }
  }
}

TEST(ComputeAt, LanesOfAFusedLoopTakeARegisterEach) {
  for (const Expr& side : {Expr(5), size_var("n")}) {
    auto [A, B, C, s] = TwoStages({3, side, side});
    const auto [block, thread, lane] = s.split(s.fuse(s.loops(C)), {infer, 8, 4});
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
    s.vectorize(lane);
    s.compute_at(B, thread);
    s.cache_local(A, thread);
    for (const char* tensor : {"A", "B"}) EXPECT_EQ(tile_elements(lowered(s), tensor, local), 4) << s;
    expect_correct(s, {.sizes = {{"n", 7}}});
  }
}

TEST(ComputeAt, WorksUnderAVectorizedLoop) {
  auto [A, B, C, s] = TwoStages({30});
  spread(s, s.loops(C)[0], 2, 4);
  s.compute_at(B, s.loops(C)[2]);
  expect_values(s, counting_from(2, 2), {.inputs = {{"A", counting_from(0)}}});
}

TEST(ComputeAt, SiblingsBindTheSameAxisAndAllThreadsGetTheResult) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({3, n}, f32, "A");
  const ReduceAxis k = reduce_axis(n, "k");
  const Tensor M = compute({3}, [&](const auto& i) { return reduce_max(A(i, k), k); }, "M");
  const Tensor S = compute({3}, [&](const auto& i) { return sum(exp(A(i, k) - M(i)), k); }, "S");
  const Tensor Y =
      compute({3, n}, [&](const auto& i, const auto& j) { return exp(A(i, j) - M(i)) / S(i); }, "Y");
  for (const Space scope : {local, shared}) {
    Schedule s({A, Y});
    const Loop row = s.loops(Y)[0];
    s.bind_thread(row, block_x);
    for (const auto& [tensor, threads] : {std::pair(Y, 64), {S, 48}, {M, 96}}) {
      if (tensor != Y) s.compute_at(tensor, row, {scope});
      s.bind_thread(s.split(s.loops(tensor)[1], threads)[1], thread_x);
    }
    expect_correct(s, {.sizes = {{"n", 150}}});
  }
}

TEST(ComputeAt, Refusals) {
  StencilChain c;
  Schedule& s = c.s;
  const Loop row = s.loops(c.out)[0], box_row = s.loops(c.box)[0];
  expect_refusal(s, [&] { s.compute_at(c.P, row); },
                 {"compute_at(P, i)", "also read outside", "attach those first"});
  expect_refusal(s, [&] { s.compute_at(c.box, s.loops(c.P)[0]); }, {"nothing under i reads box"});
  expect_refusal(s, [&] { s.compute_at(c.box, box_row); }, {"nothing under i reads box"});
  expect_refusal(s, [&] { s.compute_at(c.A, row); }, {"A has no loops: it is an input"});
  expect_refusal(s, [&] { s.compute_at(c.box, row, {Space::global}); }, {"local or shared"});
  s.compute_at(c.box, row, {local});
  expect_refusal(s, [&] { s.bind_thread(box_row, block_x); }, {"inside another stage's blocks"});
  expect_refusal(s, [&] { s.bind_thread(box_row, thread_x); }, {"kept in registers", "use shared memory"});
  expect_refusal(s, [&] { s.cache_write(c.box, box_row); }, {"box is attached"});
  c.expect_right();
}

TEST(Outputs, AreNeitherAttachedNorInlined) {
  const TwoStages two({8});
  Schedule s({two.A, two.B, two.C});
  expect_refusal(s, [&] { s.compute_at(two.B, s.loops(two.C)[0]); },
                 {"B is an output", "reverse_compute_inline"});
  expect_refusal(s, [&] { s.compute_inline(two.B); }, {"compute_inline(B)", "B is an output"});
  s.reverse_compute_inline(two.C);
  EXPECT_EQ(lowered(s).launches.size(), 1U);
  expect_correct(s);
}

TEST(Inline, RemovesTheStageAndItsLoops) {
  TwoStages two({8});
  const Loop gone = two.s.loops(two.B)[0];
  two.s.compute_inline(two.B);
  EXPECT_EQ(two.s.str(), "for i in range(8):\n  C[i] = (A[i] + 1.0) * 2.0\n");
  expect_refusal(two.s, [&] { two.s.unroll(gone); }, {"B was inlined"});
  expect_refusal(two.s, [&] { two.s.compute_inline(two.B); }, {"it was inlined"});
}

TEST(Inline, KeepsTheRoundingOfTheStagesType) {
  const Tensor A = placeholder({2}, f32, "A");
  const Tensor H = compute({2}, [&](const auto& i) { return cast(A(i), f16); }, "H");
  const Tensor B = compute({2}, [&](const auto& i) { return H(i) + 0; }, "B");
  Schedule s({A, B});
  s.compute_inline(H);
  expect_values(s, listed({2048, 2052}), {.inputs = {{"A", listed({2049, 2051})}}, .tolerance = 0});
}

TEST(Inline, RefusesWhatIsNoFormulaOrHasAttachments) {
  StencilChain c;
  expect_refusal(c.s, [&] { c.s.compute_inline(c.box); }, {"box is a reduction", "use compute_at"});
  c.s.cache_local(c.A, c.s.loops(c.P)[0]);
  expect_refusal(c.s, [&] { c.s.compute_inline(c.P); }, {"A_local is attached at i"});
}

TEST(ReverseInline, FusesAnEpilogueIntoATiledProduct) {
  const Matmul m(21, 19, 13);
  const Tensor bias = placeholder({19}, f32, "bias");
  const Tensor D = compute(
      {19, 21}, [&](const auto& j, const auto& i) { return cast(maximum(m.C(i, j) + bias(j), 0), f16); },
      "D");
  for (const bool at_a_loop : {false, true}) {
    Schedule s({m.A, m.B, bias, D});
    const auto [i, j, k] = s.loops<3>(m.C);
    spread(s, j, 4, 2);
    s.cache_shared(m.B, s.split(k, 4)[0]);
    at_a_loop ? s.reverse_compute_at(D, i) : s.reverse_compute_inline(D);
    const ir::Program program = lowered(s);
    EXPECT_EQ(program.launches.size(), 1U);
    EXPECT_TRUE(program.workspace.empty());
    EXPECT_EQ(s.loops(D), s.loops(m.C));
    expect_correct(s);
  }
}

TEST(ReverseInline, KeepsAProducerThatOthersRead) {
  const TwoStages two({9});
  const Tensor D = compute({9}, [&](const auto& i) { return two.B(8 - i) - two.C(i); }, "D");
  Schedule s({two.A, D});
  s.reverse_compute_inline(two.C);
  expect_refusal(s, [&] { s.reverse_compute_inline(D); },
                 {"D must read each element of B", "use compute_at"});
  expect_correct(s);
  s.compute_at(two.C, s.loops(D)[0]);
  expect_correct(s);
}

TEST(ReverseInline, Refusals) {
  StencilChain c;
  Schedule& s = c.s;
  expect_refusal(s, [&] { s.reverse_compute_inline(c.P); }, {"P reads no compute"});
  expect_refusal(s, [&] { s.reverse_compute_inline(c.box); }, {"box must read each element of P"});
  expect_refusal(s, [&] { s.reverse_compute_at(c.out, s.loops(c.box)[2]); },
                 {"reverse_compute_at(out, dy)", "not finished inside the reduction dy"});
  c.expect_right();
}

}  // namespace
}  // namespace lanewise::testing
