#include "tests/support/random_index.h"

#include <algorithm>

#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::testing {
namespace {

using ir::Op;

RandomIndex number(int64_t value) {
  return {value, [=](const Point&) { return value; }};
}

RandomIndex combine(Op op, const RandomIndex& a, const RandomIndex& b) {
  const DType operand = a.expr->dtype();
  return {ir::binary(op, a.expr, b.expr), [=](const Point& point) {
            const std::array<ir::Scalar, 2> values = {{{a.value(point)}, {b.value(point)}}};
            return ir::apply(op, operand, operand, values).integer;
          }};
}

}  // namespace

RandomIndices::RandomIndices(uint64_t seed) : random_(seed) {
  const ir::Expr size = ir::index_variable("n", {0, ir::limits::extent});
  variables_ = {ir::loop_variable("i", between(1, 9)), ir::loop_variable("j", between(2, 4)),
                ir::loop_variable("k", size), size};
}

int64_t RandomIndices::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

RandomIndex RandomIndices::leaf() {
  const int64_t choice = between(0, 5);
  if (choice >= 4) return number(between(-9, 9));
  return {variables_[choice], [=](const Point& point) { return point[choice]; }};
}

RandomIndex RandomIndices::index(int depth) {
  if (depth == 0) return leaf();
  const RandomIndex a = index(depth - 1), b = index(static_cast<int>(between(0, depth - 1)));
  const RandomIndex factor = number(between(0, 7) == 0 ? between(-4, 0) : between(2, 8));
  constexpr std::array rarer = {Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor};
  switch (between(0, 8)) {
    case 0:
      return combine(Op::Sub, a, b);
    case 1:
    case 2:
      return combine(Op::Add, combine(Op::Mul, a, factor), b);
    case 3:
      return combine(Op::Div, a, factor);
    case 4:
      return combine(Op::Mod, a, factor);
    case 5: {  // digits that may join again
      const RandomIndex& radix = between(0, 1) == 0 ? factor : b;
      const RandomIndex quotient = combine(Op::Div, a, radix);
      const RandomIndex high =
          between(0, 1) == 0 ? quotient : combine(Op::Mod, quotient, number(between(2, 4)));
      return combine(Op::Add, combine(Op::Mul, high, radix), combine(Op::Mod, a, radix));
    }
    case 6: {
      const RandomIndex chooser = condition(depth - 1);
      return {ir::select(chooser.expr, a.expr, b.expr),
              [=](const Point& point) { return (chooser.value(point) != 0 ? a : b).value(point); }};
    }
    default:
      return combine(rarer[between(0, rarer.size() - 1)], a, b);
  }
}

RandomIndex RandomIndices::condition(int depth) {
  const int64_t choice = between(0, depth == 0 ? 3 : 6);
  if (choice <= 3) {
    const RandomIndex a = index(depth);
    return combine(std::array{Op::Lt, Op::Le, Op::Eq, Op::Ne}[choice], a, leaf());
  }
  const RandomIndex a = condition(depth - 1);
  if (choice == 4) return {!a.expr, [=](const Point& point) { return 1 - a.value(point); }};
  return combine(choice == 5 ? Op::And : Op::Or, a, condition(depth - 1));
}

std::vector<Point> RandomIndices::points(int64_t size) const {
  std::vector<Point> list;
  for (int64_t i = 0; i <= variables_[0]->range.high; ++i) {
    for (int64_t j = 0; j <= variables_[1]->range.high; ++j) {
      for (int64_t k = 0; k < size; ++k) list.push_back({i, j, k, size});
    }
  }
  return list;
}

std::vector<Point> RandomIndices::points() const {
  std::vector<Point> list;
  for (int64_t size = 1; size <= largest_size; ++size)
    std::ranges::copy(points(size), std::back_inserter(list));
  return list;
}

int64_t RandomIndices::evaluate(const ir::Expr& e, const Point& point) const {
  return ir::evaluate(e, [&](const ir::Expr& var) {
    return point.at(std::ranges::find(variables_, var) - variables_.begin());
  });
}

}  // namespace lanewise::testing
