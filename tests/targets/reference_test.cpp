#include "dsl/language/reductions.h"
#include "tests/support/correct.h"
#include "tests/support/errors.h"

// Every other test trusts the reference and the guards, so these hold them to values worked out by hand.
namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;

/// With A = 1, 2, 3, ...
Reference from_counting(const Tensor& A, const Tensor& output) {
  return reference_for(Schedule({A, output}),
                       {.inputs = {{"A", [](int64_t n) { return static_cast<double>(n + 1); }}}});
}

std::vector<int64_t> integers(const Reference& reference) {
  std::vector<int64_t> values;
  for (const ir::Scalar element : reference.arguments.back()) values.push_back(element.integer);
  return values;
}

TEST(Reference, EvaluatesReductionsWhereverTheyStand) {
  const Tensor A = placeholder({2, 3}, i32, "A");
  const ReduceAxis k = reduce_axis(3, "k"), r = reduce_axis(3, "r");
  const auto of_rows = [&](const auto& element) { return integers(from_counting(A, compute({2}, element))); };
  EXPECT_THAT(of_rows([&](const Expr& i) { return sum(A(i, k), k) * 10 + reduce_min(A(i, r), r); }),
              ElementsAre(61, 154));
  EXPECT_THAT(of_rows([&](const Expr& i) { return prod(reduce_max(A(i, r), r) + A(i, k), k); }),
              ElementsAre(120, 1320));
  EXPECT_THAT(of_rows([&](const Expr& i) { return argmax(A(i, k) % 2, k); }), ElementsAre(0, 1));
  EXPECT_THAT(of_rows([&](const Expr& i) {
                const ReduceAxis before = reduce_axis(i * 2, "before");
                return sum(A(1, before), before);
              }),
              ElementsAre(0, 9));
}

TEST(Reference, EvaluatesRecurrencesInEitherDirection) {
  const Tensor A = placeholder({2, 2}, i32, "A");
  const auto down = [&](const Tensor& self, const Expr& i, const Expr& j) {
    return A(i, j) + select(i > 0, self(i - 1, 1 - j), 0);
  };
  const auto back = [&](const Tensor& self, const Expr& i, const Expr& j) {
    return A(i, j) + select(j < 1, self(i, j + 1), 0);
  };
  EXPECT_THAT(integers(from_counting(A, recurrence({2, 2}, i32, down, "down", {.axis = 0}))),
              ElementsAre(1, 2, 5, 5));
  EXPECT_THAT(integers(from_counting(A, recurrence({2, 2}, i32, back, "back", {.reverse = true}))),
              ElementsAre(3, 2, 7, 4));
}

TEST(Reference, KnowsWhenAnythingRounded) {
  const Tensor A = placeholder({4}, f32, "A");
  EXPECT_TRUE(from_counting(A, compute({4}, [&](const Expr& i) { return A(i) / 4; })).exact);
  EXPECT_FALSE(from_counting(A, compute({4}, [&](const Expr& i) { return A(i) / 3; })).exact);
}

TEST(GuardedArray, NoticesAWriteOutsideItsElements) {
  for (const Placement placement : {Placement::packed, Placement::misaligned, Placement::strided}) {
    GuardedArray array(i16, {2, 3}, placement);
    array.assign({{1}, {2}, {3}, {4}, {5}, {6}});
    EXPECT_TRUE(array.guards_intact());
    EXPECT_EQ(array.elements()[4].integer, 5);
    array.bytes()[array.view().byte_offset - 1] = 0;
    EXPECT_FALSE(array.guards_intact());
  }
}

}  // namespace
}  // namespace lanewise::testing
