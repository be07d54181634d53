#include "ir/verifier.h"

#include "ir/support/error.h"
#include "tests/support/errors.h"
#include "tests/support/hand_program.h"

namespace lanewise::ir {
namespace {

class Verifier : public ::testing::Test {
 protected:
  void refuses(const StmtVariant& statement, const std::string& rule) {
    p.launch().body = make(statement);
    testing::expect_error<InternalError>([&] { verify(p.program); }, {rule, "by_hand"});
  }

  testing::HandProgram p{4};
  Buffer A = p.counting("A", f32, 16), B = p.output("B", f32, 16);
  Buffer S = p.tile("S", shared, f32, 16), R = p.tile("R", local, f32, 4);
  Expr one = constant(f32, 1.0), x = variable("x", {f32}), always = boolean(true);
};

TEST_F(Verifier, ChecksScopes) {
  const Stmt define = make(Let{x, one}), use = make(Store{B, {0}, x + one});
  const Stmt scoped = branch(lt(p.thread, 1), block({define, use}));
  p.launch().body = block({scoped, define, use});
  EXPECT_NO_THROW(verify(p.program));
  refuses(Block{{scoped, use}}, "not in scope: x");
  refuses(Block{{define, scoped}}, "defined again");
}

TEST_F(Verifier, ChecksAccesses) {
  refuses(Store{A, {0}, one}, "an input is written");
  refuses(Store{B, {0}, constant(f64, 1.0)}, "global B is accessed as another type");
  refuses(Store{B, {0}, broadcast(one, 8)}, "more than 16 bytes");
  refuses(Store{B, {0}, broadcast(one, 3)}, "2, 4, 8 or 16 lanes");
  refuses(Store{B, {0}, one, p.thread}, "the wrong type");
  refuses(Store{R, {p.thread}, one}, "local R has an index that is not constant");
  refuses(Store{R, {3}, broadcast(one, 2)}, "out of bounds");
  refuses(Store{S, {0}, load(p.tile("stray", Space::global, f32, 1), {0})}, "stray is not among");
  refuses(Store{S, {p.thread + (int64_t{1} << 31)}, one}, "overflows 32 bits");
  refuses(AsyncCopy{S, {0}, load(S, {1})}, "from global to shared");
}

TEST_F(Verifier, RefusesWhatLoweringMustRemove) {
  refuses(For{loop_variable("i", 4), 4, make(Barrier{}), LoopKind::unrolled}, "not serial");
  refuses(Produce{{S}, make(Barrier{})}, "must expand");
  refuses(Let{x, print(one, always, "", {})}, "must remove");
  refuses(Let{x, binary(Op::Mod, load(A, {0}), one)}, "a type that lacks it");
}

TEST_F(Verifier, ChecksWhatTheHostEvaluates) {
  p.launch().grid[0] = p.thread;
  refuses(Barrier{}, "the host has no value");
}

}  // namespace
}  // namespace lanewise::ir
