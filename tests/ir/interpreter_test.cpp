#include "ir/interpreter/interpreter.h"

#include "ir/support/error.h"
#include "tests/support/errors.h"
#include "tests/support/hand_program.h"

namespace lanewise::ir {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::HandProgram;

/// Four threads in each block, an input A = 0, 1, 2, ..., and an element of the output B for each thread.
struct Small : HandProgram {
  explicit Small(int blocks = 1) : HandProgram(4, blocks), B(output("B", f32, int64_t{4} * blocks)) {}

  void finds(std::initializer_list<std::string> phrases) {
    testing::expect_error<SimulationError>([&] { interpret(); }, phrases);
  }
  std::vector<double> result() {
    interpret();
    return numbers(B);
  }
  void give(const Expr& value) { add(Store{B, {block * 4 + thread}, value}); }
  void fill_shared() { add(Store{S, {thread}, load(A, {thread})}); }

  Buffer A = counting("A", f32, 16), B;
  Buffer S = tile("S", shared, f32, 8), R = tile("R", local, f32, 4);
  Expr one = constant(f32, 1.0);
};

TEST(Interpreter, ReversesThroughSharedMemory) {
  Small p;
  p.fill_shared();
  p.add(Barrier{});
  p.give(load(p.S, {3 - p.thread}));
  EXPECT_THAT(p.result(), ElementsAre(3, 2, 1, 0));
}

TEST(Interpreter, AtomicsRaceOnlyWithPlainAccesses) {
  Small p;
  const Buffer count = Small::tile("count", shared, i32, 1);
  p.add(Store{count, {0}, constant(i32, 0.0), eq(p.thread, 0)});
  p.add(Barrier{});
  p.add(Atomic{count, {0}, constant(i32, 2.0)});
  p.add(Barrier{});
  p.give(cast(f32, load(count, {0})));
  EXPECT_THAT(p.result(), Each(8));
  p.add(Atomic{count, {0}, constant(i32, 2.0)});
  p.finds({"race", "count[0]"});
}

TEST(Interpreter, FindsAWaitThatNoEarlierBlockEnds) {
  Small p(2);
  const Buffer flags = p.output("flags", i32, 2);
  const Expr is_first = eq(p.thread, 0), zero = constant(i32, 0.0);
  p.add(Store{flags, {p.block}, zero, is_first});
  p.add(Atomic{flags, {0}, zero, is_first, AtomicOp::await});
  p.give(p.one);
  p.finds({"deadlock", "flags[0]"});
}

TEST(Interpreter, RunsLoopsBranchesAndLets) {
  Small p;
  const Expr k = index_variable("k", {0, 8}), before = variable("before", {f32}), sum = load(p.R, {0});
  p.add(Store{p.R, {0}, p.one});
  p.add(Let{before, sum});
  const Stmt step = branch(eq(k, 0), make(Store{p.R, {0}, sum * constant(f32, 10.0)}),
                           make(Store{p.R, {0}, fma(load(p.A, {k + 1}), p.one, sum)}));
  p.add(For{k, p.thread * 2 - 3, step});
  p.give(sum + before);
  EXPECT_THAT(p.result(), ElementsAre(2, 2, 11, 16));
}

TEST(Interpreter, AVectorStoreMaySwapItsOwnRegisters) {
  Small p;
  p.add(Store{p.R, {0}, load(p.A, {p.thread * 2}, boolean(true), 2)});
  p.add(Store{p.R, {0}, pack({load(p.R, {1}), load(p.R, {0})})});
  p.give(load(p.R, {0}) * constant(f32, 10.0) + load(p.R, {1}));
  EXPECT_THAT(p.result(), ElementsAre(10, 32, 54, 76));
}

TEST(Interpreter, FindsAReadOutOfBounds) {
  Small p(2);
  p.give(load(p.A, {p.block * 4 + p.thread + 9}));
  p.finds({"out-of-bounds read of global A[16]", "[0, 16)", "block (1, 0, 0), thread (3, 0, 0)", "by_hand"});
}

TEST(Interpreter, AFalsePredicateGivesZeroAndNoAccess) {
  Small p;
  p.give(load(p.A, {p.thread + 14}, lt(p.thread, 2)));
  EXPECT_THAT(p.result(), ElementsAre(14, 15, 0, 0));
}

TEST(Interpreter, FindsAMisalignedVector) {
  Small p;
  p.give(extract(load(p.A, {p.thread * 2}, boolean(true), 4), 0));
  p.finds({"misaligned 16-byte read", "A[2]", "thread (1, 0, 0)"});
}

TEST(Interpreter, FindsAMissingBarrierWhicheverThreadRunsFirst) {
  for (const bool reads_later_thread : {false, true}) {
    Small p;
    p.fill_shared();
    p.give(load(p.S, {reads_later_thread ? minimum(p.thread + 1, 3) : maximum(p.thread - 1, 0)}));
    p.finds({"race", reads_later_thread ? "shared S[1]" : "shared S[0]", "no barrier between", "output B"});
  }
}

TEST(Interpreter, FindsAWriteThatCouldOvertakeARead) {
  Small p;
  p.fill_shared();
  p.add(Barrier{});
  p.give(load(p.S, {minimum(p.thread + 1, 3)}));
  p.add(Store{p.S, {p.thread}, p.one});
  p.finds({"race", "thread (0, 0, 0) of by_hand read shared S[1]", "thread (1, 0, 0) writes"});
}

TEST(Interpreter, UnusedLanesMayRaceOrBeUninitialised) {
  Small p;
  p.add(Store{p.S, {p.thread}, load(p.A, {p.thread})});
  p.add(Print{"once", {}});
  p.add(Store{p.R, {0}, load(p.S, {p.thread / 2 * 2}, boolean(true), 2)});
  p.give(select(eq(p.thread % 2, 0), load(p.R, {0}),
                load(p.R, {1}) + select(lt(p.thread, 1), load(p.R, {3}), p.one)));
  EXPECT_EQ(p.interpret().size(), 4);
  EXPECT_THAT(p.numbers(p.B), ElementsAre(0, 2, 2, 4));
}

TEST(Interpreter, FindsRacesInGlobalMemory) {
  Small blocks(2);
  blocks.add(Store{blocks.B, {blocks.thread}, blocks.one});
  blocks.finds({"race on global B[0]", "block (0, 0, 0), thread (0, 0, 0) writes it too",
                "in by_hand, block (1, 0, 0)"});

  Small threads;  // a barrier orders shared memory only
  const Buffer copy = threads.output("copy", f32, 4);
  threads.give(threads.one);
  threads.add(Barrier{});
  threads.add(Store{copy, {threads.thread}, load(threads.B, {3 - threads.thread})});
  threads.finds({"race", "global B[3]", "in the same launch"});
}

TEST(Interpreter, AnInPlaceOutputRacesWithOtherThreadsReadsOfItsInput) {
  for (const int shift : {0, 1}) {
    HandProgram p(4);
    const Buffer A = p.counting("A", f32, 4), B = p.output("B", f32, 4);
    p.program.signature.arguments[1].in_place_of = 0;
    p.add(Store{B, {p.thread}, load(A, {minimum(p.thread + shift, 3)}) * constant(f32, 2.0)});
    std::vector<float> data = {1, 2, 3, 4};
    const auto run = [&] { interpret(p.program, {.arguments = {{data.data()}, {data.data()}}}); };
    if (shift == 1) {
      testing::expect_error<SimulationError>(run, {"race", "global A[1]"});
    } else {
      run();
      EXPECT_THAT(data, ElementsAre(2, 4, 6, 8));
    }
  }
}

TEST(Interpreter, PoisonIsAFindingOnlyWhereItMatters) {
  const auto with_poison = [](const auto& use) {
    Small p;
    use(p, load(p.S, {7}));
    return p;
  };
  with_poison([](Small& p, const Expr& x) {
    p.give(x * p.one + x);
  }).finds({"output B[0]", "uninitialised", "S[7]"});
  with_poison([](Small& p, const Expr& x) {
    p.give(load(p.A, {cast(DType::index, cast(u8, x))}));
  }).finds({"an index into A", "uninitialised"});
  with_poison([](Small& p, const Expr& x) {
    p.add(If{lt(x, p.one), make(Barrier{}), block({})});
  }).finds({"a branch", "uninitialised"});
  with_poison([](Small& p, const Expr& x) {
    p.add(Store{p.B, {p.thread}, p.one, lt(x, p.one)});
  }).finds({"whether a write happens"});
  with_poison([](Small& p, const Expr& x) {
    p.add(For{index_variable("k", {}), cast(DType::index, cast(u8, x)), make(Barrier{})});
  }).finds({"a loop's extent"});

  Small harmless = with_poison([](Small& p, const Expr& x) {
    p.add(Store{p.R, {0}, load(p.A, {cast(DType::index, cast(u8, x))}, lt(x, p.one))});
    p.give(select(lt(x, p.one) && lt(load(p.A, {5}), p.one), load(p.R, {0}), p.one));
  });
  EXPECT_THAT(harmless.result(), Each(1));
}

TEST(Interpreter, EachBlockStartsUninitialised) {
  for (const Space space : {shared, local}) {
    Small p(2);
    const Buffer tile = space == shared ? p.S : p.R;
    const Expr own = space == shared ? p.thread : 0;
    p.add(Store{tile, {own}, p.one, eq(p.block, 0)});
    p.give(load(tile, {own}));
    p.finds({"B[4]", "uninitialised", tile->name + "[0]"});
  }
}

TEST(Interpreter, FindsAnOutputThatIsNeverWritten) {
  Small p;
  p.add(Store{p.B, {p.thread}, p.one, ne(p.thread, 2)});
  p.finds({"B[2] is never written", "1 of its 4"});
}

TEST(Interpreter, FindsDivergence) {
  Small barrier;
  barrier.add(If{lt(barrier.thread, 3), make(Barrier{}), block({})});
  barrier.finds({"divergent barrier", "thread (3, 0, 0) ends without reaching it"});

  Small shuffle;
  shuffle.add(If{lt(shuffle.thread, 2),
                 make(Shuffle{variable("x", {f32}), shuffle.one, ShuffleMode::index, 1}), block({})});
  shuffle.finds({"divergent shuffle", "thread (2, 0, 0)"});
}

TEST(Interpreter, ShufflesWithinAWave) {
  const auto shuffled = [](ShuffleMode mode, int operand, int wave_size) {
    Small p;
    const Expr x = variable("x", {f32});
    p.add(Shuffle{x, load(p.A, {p.thread}), mode, operand});
    p.give(x);
    p.interpret(wave_size);
    return p.numbers(p.B);
  };
  EXPECT_THAT(shuffled(ShuffleMode::bitwise_xor, 2, 4), ElementsAre(2, 3, 0, 1));
  EXPECT_THAT(shuffled(ShuffleMode::bitwise_xor, 2, 2), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(shuffled(ShuffleMode::index, 3, 2), ElementsAre(1, 1, 3, 3));
  testing::expect_error<SimulationError>([&] { shuffled(ShuffleMode::bitwise_xor, 4, 32); },
                                         {"lane 4", "B[0]"});
}

TEST(Interpreter, AnAsyncCopyArrivesAtItsWait) {
  const auto copying = [](int pending, bool barrier) {
    Small p;
    for (const int half : {0, 4}) {
      p.add(AsyncCopy{p.S, {p.thread + half}, load(p.A, {p.thread + half}, lt(p.thread, 3))});
      p.add(AsyncCommit{});
    }
    p.add(Barrier{});
    p.add(AsyncWait{pending});
    if (barrier) p.add(Barrier{});
    p.give(load(p.S, {3 - p.thread}));
    return p;
  };
  EXPECT_THAT(copying(1, true).result(), ElementsAre(0, 2, 1, 0));
  copying(2, true).finds({"S[3]", "before the wait for the asynchronous copy"});
  copying(1, false).finds({"S[3]", "thread (3, 0, 0)"});
}

TEST(Interpreter, FindsAPartialSumPastTheIndexWidth) {
  Small p;
  const Expr big = index_variable("big", {});
  p.add(Let{big, p.thread * (1 << 29)});
  p.give(cast(f32, big * 2 - p.thread * (1 << 29)));
  p.finds({"overflows 32 bits", "thread (2, 0, 0)"});
  p.launch().index_bits = 64;
  EXPECT_THAT(p.result(), ElementsAre(0, 0x1p29, 0x1p30, 0x3p29));
}

TEST(Interpreter, Prints) {
  Small p;
  p.add(If{eq(p.thread, 3),
           make(Print{"{} at", {p.thread, load(p.A, {1}) / constant(f32, 4.0), load(p.R, {0})}}), block({})});
  p.give(p.one);
  EXPECT_THAT(p.interpret(), ElementsAre("{} at 3 0.25 <undefined>"));
}

}  // namespace
}  // namespace lanewise::ir
