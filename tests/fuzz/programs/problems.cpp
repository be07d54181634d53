#include "tests/fuzz/programs/problems.h"

#include <lanewise/lanewise.h>

namespace lanewise::fuzz {
namespace {

class Program {
 public:
  explicit Program(Random& random) : random_(random) {}

  Problem draw() {
    const Expr rows = dimension("m", 40);
    Tensor x = input({rows, dimension("n", random_.percent(15) ? 700 : 40)}, type_);
    for (int stages = random_.one_of({1, 1, 2, 3}); stages > 0; --stages) x = any_stage(x, true);
    problem_.arguments.push_back({.declared = x});
    problem_.uses_f64 = type_ == f64;
    return std::move(problem_);
  }

 private:
  Expr dimension(const std::string& name, int most) {
    const int size = random_.percent(3) ? 0 : random_.between(1, random_.percent(30) ? 5 : most);
    if (random_.percent(80)) return size;
    problem_.sizes[name] = size;
    return size_var(name);
  }

  Tensor input(const Shape& shape, DType type) {
    Tensor tensor = placeholder(shape, type, "input" + std::to_string(problem_.arguments.size()));
    problem_.arguments.push_back({.declared = tensor});
    return tensor;
  }

  [[nodiscard]] Expr small(const Expr& x) const { return cast(cast(x, i64) % 7 - 3, type_); }

  Tensor any_stage(const Tensor& x, bool may_iterate) {
    const int kind = random_.below(may_iterate ? 8 : 7);
    problem_.kinds.emplace_back(std::array{"scan", "tuple scan", "scatter", "reducer", "recurrence",
                                           "neighbours", "selective scan", "iterate"}[kind]);
    const std::array stages = {&Program::plain_scan, &Program::tuple_scan, &Program::scattered,
                               &Program::reduced,    &Program::stepped,    &Program::shifted,
                               &Program::selected,   &Program::iterated};
    return (this->*stages[kind])(x);
  }

  Tensor kept_small(const Tensor& x) {
    return compute(x.shape(), [&](const Expr& i, const Expr& j) { return small(x(i, j)); }, "small");
  }

  Tensor plain_scan(const Tensor& x) {
    const ScanOptions options = {random_.one_of({"sum", "sum", "max", "min"}), random_.below(2),
                                 random_.percent(30)};
    return kept_small(
        scan(x.shape(), [&](const Expr& i, const Expr& j) { return x(i, j); }, "scan", options));
  }

  Tensor tuple_scan(const Tensor& x) {
    const auto linear = [](const Tuple& a, const Tuple& b) { return Tuple{a[0] * b[0], a[1] * b[0] + b[1]}; };
    const ScanOptions options = {reducer(linear, {1, 0}), random_.below(2), random_.percent(30)};
    const auto terms = [&](const Expr& i, const Expr& j) {
      return Tuple{cast(select(x(i, j) > 0, 1, -1), type_), x(i, j)};
    };
    return kept_small(scan(x.shape(), terms, {"sign", "chain"}, options)[1]);
  }

  /// Rows, or single elements, go to places that repeat.
  Tensor scattered(const Tensor& x) {
    const ReduceAxis p = reduce_axis(x.shape()[0], "p"), e = reduce_axis(x.shape()[1], "e");
    const Expr shift = cast(random_.percent(50) ? x(p, e) : input({x.shape()[0]}, i32)(p), i32);
    const Expr row = (random_.percent(50) ? p / 3 : Expr(1)) + shift;
    const ScatterOptions options = {random_.one_of({"set", "sum", "max", "min"}),
                                    row >= 0 && row < x.shape()[0]};
    return kept_small(scatter(x, {row, e}, x(p, x.shape()[1] - 1 - e), {p, e}, "scatter", options));
  }

  /// The greatest term of each row, and how often it occurs.
  Tensor reduced(const Tensor& x) {
    const auto tally = [](const Tuple& a, const Tuple& b) {
      return Tuple{maximum(a[0], b[0]), select(a[0] >= b[0], a[1], 0) + select(b[0] >= a[0], b[1], 0)};
    };
    const ReduceAxis k = reduce_axis(x.shape()[1], "k");
    const Reducer top = reducer(tally, {-100, 0});
    const Tensors found = compute_indexed(
        {x.shape()[0]},
        [&](const Indices& at) { return reduce(top, {x(at[0], k), cast(Expr(1), type_)}, k); },
        Names(std::vector<std::string>{"top", "count"}));
    return compute(
        x.shape(), [&](const Expr& i, const Expr& j) { return small(x(i, j) + found[0](i) + found[1](i)); },
        "mixed");
  }

  /// Along rows. It may read other rows, sum over its past, and be read only at its last step.
  Tensor stepped(const Tensor& x) {
    const Expr rows = x.shape()[0], steps = x.shape()[1];
    const int back = random_.between(1, 3), beside = random_.one_of({0, 0, 1, -2});
    const bool sums = random_.percent(40), is_reversed = random_.percent(30);
    const auto element = [&](const Tensor& self, const Expr& i, const Expr& t) {
      const Expr taken = is_reversed ? maximum(steps - 1 - t, 0) : t;
      const auto before = [&](const Expr& count) { return is_reversed ? t + count : t - count; };
      const Expr near =
          select(taken >= back && i + beside >= 0 && i + beside < rows, self(i + beside, before(back)), 1);
      const ReduceAxis k = reduce_axis(taken, "k");
      return small(x(i, t) + near + (sums ? sum(self(i, before(k + 1)) * x(i, k), k) : Expr(0)));
    };
    Tensor all = recurrence(x.shape(), type_, element, "stepped", {.axis = 1, .reverse = is_reversed});
    if (random_.percent(50)) return all;
    const auto at_the_end = [&](const Expr& i, const Expr& j) {
      return small(x(i, j) + all(i, is_reversed ? Expr(0) : steps - 1));
    };
    return compute(x.shape(), at_the_end, "last");
  }

  /// Each row has a few states, which a reduction then mixes.
  Tensor selected(const Tensor& x) {
    const Shape shape = {x.shape()[0], random_.between(1, 4), x.shape()[1]};
    const auto term = [&](const Expr& i, const Expr& n, const Expr& t) {
      return small(x(i, t) + cast(n, type_));
    };
    const auto element = [&](const Tensor& self, const Expr& i, const Expr& n, const Expr& t) {
      return small(select(t > 0, self(i, n, t - 1), 0) + term(i, n, t));
    };
    const Tensor states = random_.percent(50) ? scan(shape, term, "states", {.reverse = random_.percent(30)})
                                              : recurrence(shape, type_, element, "states");
    const ReduceAxis n = reduce_axis(shape[1], "n");
    return compute(
        x.shape(), [&](const Expr& i, const Expr& t) { return small(sum(states(i, n, t) * x(i, t), n)); },
        "selected");
  }

  Tensor shifted(const Tensor& x) {
    const auto element = [&](const Expr& i, const Expr& j) {
      return small(x(i, j) + select(i > 0, x(i - 1, j), 2) - select(j + 1 < x.shape()[1], x(i, j + 1), 0));
    };
    return compute(x.shape(), element, "shifted");
  }

  Tensor iterated(const Tensor& x) {
    const int steps = random_.between(0, 7);
    const auto step = [&](const Expr& t, const Tensor& u, const Tensor& v) {
      const Tensor moved = random_.percent(50) ? shifted(u) : any_stage(u, false);
      return compute(
          u.shape(),
          [&](const Expr& i, const Expr& j) { return small(moved(i, j) + v(i, j) + cast(t, type_)); },
          "next");
    };
    if (random_.percent(60))
      return iterate(x, steps, [&](const Expr& t, const Tensor& u) { return step(t, u, x); }, "state");
    const auto leapfrog = [&](const Expr& t, const Tensor& u, const Tensor& v) {
      return std::array{step(t, u, v), u};
    };
    return iterate({x, x}, steps, leapfrog, {"state", "previous"})[0];
  }

  Random& random_;
  DType type_ = random_.one_of({f32, f32, i32, i32, f64, i64});
  Problem problem_;
};

}  // namespace

Problem draw_program(Random& random) { return Program(random).draw(); }

}  // namespace lanewise::fuzz
