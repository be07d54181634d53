// A reducer is known by its formula, and not by its name.
#include "ir/reducer_structure.h"

#include "targets/tune/fingerprint.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using Combine = std::function<ir::Expr(const ir::Expr&, const ir::Expr&)>;

ir::ReducerRef reducer_of(const std::string& name, const Combine& combine) {
  const ir::Expr a = ir::variable("a", {f32}), b = ir::variable("b", {f32});
  return std::make_shared<ir::Reducer>(ir::Reducer{name, {a}, {b}, {combine(a, b)}, {ir::zero({f32})}});
}

std::string fingerprint_with(const ir::ReducerRef& reducer) {
  const Tensor X = placeholder({8}, f32, "X");
  const ReduceAxis k = reduce_axis(8);
  const Expr total(ir::reduce({reducer, {X(k).node()}, {k.node()}, {k.extent()}}, 0));
  return targets::fingerprint(Schedule({X, compute({}, [&] { return total; })}));
}

ir::Expr added(const ir::Expr& a, const ir::Expr& b) { return b + a; }
ir::Expr either_happens(const ir::Expr& a, const ir::Expr& b) { return a * (ir::constant(f32, 1.0) - b) + b; }

TEST(ReducerStructure, ASumAddsItsOperandsAndNothingElse) {
  EXPECT_TRUE(ir::is_sum(*reducer_of("total", added)));
  EXPECT_FALSE(ir::is_sum(*reducer_of("sum", either_happens)));
  EXPECT_TRUE(ir::finds_position(*ir::position_reducer(ir::Op::Min, u8, i64)));
}

TEST(ReducerStructure, DecidesTheFingerprint) {
  const std::string of_sum = fingerprint_with(ir::simple_reducer(ir::Op::Add, f32));
  EXPECT_EQ(fingerprint_with(reducer_of("total", added)), of_sum);
  EXPECT_NE(fingerprint_with(reducer_of("sum", either_happens)), of_sum);
  EXPECT_EQ(fingerprint_with(reducer_of("one", either_happens)),
            fingerprint_with(reducer_of("other", either_happens)));
}

}  // namespace
}  // namespace lanewise::testing
