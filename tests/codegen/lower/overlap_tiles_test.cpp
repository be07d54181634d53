#include "codegen/lower/lower.h"
#include "ir/visit.h"
#include "lanewise/lanewise.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"
#include "tests/support/hand_program.h"

namespace lanewise::testing {
namespace {

/// Two sums in turn, each over a tile of `length` elements that is read backwards.
Schedule two_passes(int64_t length, int buffers) {
  const Tensor A = placeholder({3, 2 * length}, f32, "A"), B = placeholder({3, 2 * length}, i16, "B");
  const ReduceAxis k = reduce_axis(2 * length, "k");
  const Tensor first = compute({3}, [&](Expr i) { return sum(A(i, 2 * length - 1 - k), k); }, "first");
  const Tensor second =
      compute({3}, [&](Expr i) { return sum(first(i) * B(i, 2 * length - 1 - k), k); }, "second");
  Schedule s({A, B, second});
  s.compute_at(first, s.loops(second)[0], {local});
  for (const auto& [stage, input] : {std::pair(first, A), {second, B}}) {
    const auto [tile, step, thread] = s.split(s.loops(stage).back(), {2, infer, 64});
    s.bind_thread(thread, thread_x);
    s.cache_shared(input, tile);
    s.pipeline(tile, buffers);
  }
  return s;
}

ir::Launch lowered(const Schedule& s, const std::string& target) {
  return codegen::lower(s.plan(), machine_of(target)).launches[0];
}

TEST(OverlapTiles, TilesThatAreNeverLiveTogetherShareTheirBytes) {
  for (const int buffers : {1, 2}) {
    const Schedule s = two_passes(7168 / buffers, buffers);
    EXPECT_LT(ir::shared_bytes(lowered(s, "opencl:generic")), 7168 * 4 + 1024);
    expect_correct(s);
  }
}

TEST(OverlapTiles, ATileThatIsFilledFromAnotherKeepsClearOfIt) {
  constexpr int64_t length = 4096;
  const Tensor A = placeholder({length}, f64, "A");
  const Tensor B = compute({length / 2}, [&](Expr i) { return A(i) + A(length - 1 - i); }, "B");
  Schedule s({A, B});
  const auto [block, once, step, thread] = s.split(s.loops(B)[0], {infer, 1, 32, 64});
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  s.cache_shared(A, block);
  s.cache_shared(A, once);
  const ir::Launch launch = lowered(s, "cuda:sm_90");
  EXPECT_GE(ir::shared_bytes(launch), length * 8 * 3 / 2);
  expect_correct(s, {.runners = {"simulate:cuda:sm_90"}});
}

TEST(OverlapTiles, SmallTilesLieEndToEndAndNeedNoMoreBarriers) {
  EXPECT_TRUE(lowered(two_passes(64, 1), "cuda:sm_90").shared_offsets.empty());
}

TEST(OverlapTiles, TheInterpreterFindsAMissingBarrierAndAStaleRead) {
  const auto run = [](bool waits, bool reads_stale) {
    HandProgram hand(64);
    const ir::Buffer out = hand.output("out", f32, 64), a = HandProgram::tile("a", shared, f32, 64),
                     b = HandProgram::tile("b", shared, u8, 256);
    hand.launch().shared_offsets = {{a, 0}, {b, 0}};
    const ir::Stmt result = ir::make(ir::Store{out, {hand.thread}, ir::load(a, {63 - hand.thread})});
    hand.add(ir::Store{a, {hand.thread}, ir::zero({f32})});
    hand.add(ir::Barrier{});
    if (!reads_stale) hand.add(result->value);
    if (waits) hand.add(ir::Barrier{});
    // Each thread overwrites what the one before it has read.
    hand.add(ir::Store{
        b, {4 * (63 - ir::maximum(hand.thread - 1, 0)) + ir::minimum(hand.thread, 1)}, ir::zero({u8})});
    hand.add(ir::Barrier{});
    if (reads_stale) hand.add(result->value);
    hand.interpret();
    return hand.numbers(out);
  };
  EXPECT_EQ(run(true, false), std::vector<double>(64, 0));
  expect_error<SimulationError>([&] { run(false, false); }, {"race on shared b", "same bytes as shared a"});
  expect_error<SimulationError>([&] { run(true, true); }, {"uninitialised", "shared a"});
}

}  // namespace
}  // namespace lanewise::testing
