#include "tests/fuzz/computes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/support/error.h"
#include "tests/fuzz/arithmetic.h"

namespace lanewise::fuzz {
namespace {

constexpr int input_bound = 6;

struct Dimension {
  Expr extent;
  int64_t size = 0;  // at the call

  bool operator==(const Dimension& other) const { return extent.node() == other.extent.node(); }
};
using Dimensions = std::vector<Dimension>;

Shape shape_of(const Dimensions& dimensions) {
  Shape shape;
  for (const Dimension& dimension : dimensions) shape.push_back(dimension.extent);
  return shape;
}

int64_t count_of(const Dimensions& dimensions) {
  int64_t count = 1;
  for (const Dimension& dimension : dimensions) count *= std::max<int64_t>(dimension.size, 1);
  return count;
}

template <class T>
std::vector<T> with(std::vector<T> items, int position, const std::type_identity_t<T>& item) {
  items[position] = item;
  return items;
}

template <class T>
std::vector<T> without(std::vector<T> items, int position) {
  items.erase(items.begin() + position);
  return items;
}

struct Drawn {
  Tensor tensor;
  Dimensions dimensions;
  double bound = input_bound;
};

/// Grows a chain of stages. Each reads the last, and at times earlier ones and new inputs.
class ProblemBuilder {
 public:
  explicit ProblemBuilder(Random& random) : random_(random) {
    type_ = draw_type();
    run_time_percent_ = random_.one_of({0, 0, 0, 50, 100});
  }

  Problem build() {
    const int rank = random_.one_of({1, 1, 2, 2, 2, 2, 2, 3, 3, 4});
    Dimensions dimensions;
    for (int n = 0; n < rank; ++n) dimensions.push_back(draw_dimension(std::array{300, 48, 12, 6}[rank - 1]));
    chain_.push_back(input(dimensions));
    for (int stages = random_.one_of({1, 1, 1, 2, 2, 2, 3, 3, 4}); stages > 0; --stages) {
      if (random_.percent(12)) type_ = draw_type();
      add_stage(Drawn(chain_.back()));
    }
    for (size_t n = 1; n < chain_.size(); ++n) {
      if (n + 1 == chain_.size() || random_.percent(12)) problem_.arguments.emplace_back(chain_[n].tensor);
    }
    if (random_.percent(40)) try_in_place();
    return problem_;
  }

 private:
  using Element = std::function<Value(const Indices&)>;

  DType draw_type() {
    return random_.percent(50) ? f32
                               : random_.one_of({f16, bf16, f64, i8, i16, i32, i32, i64, u8, u16, u32, u64});
  }
  Arithmetic math() { return {random_, type_}; }
  std::string fresh(const std::string& stem) { return stem + std::to_string(names_++); }

  Dimension draw_dimension(int largest) {
    int size = random_.between(1, largest);
    if (random_.percent(45))
      size = std::max(1, std::min(random_.one_of({4, 8, 16, 24, 32, 128}), largest / 4 * 4));
    if (random_.percent(5)) size = random_.below(2);
    if (!random_.percent(run_time_percent_)) return {size, size};
    const std::string name = fresh("n");
    problem_.sizes[name] = size;
    return {size_var(name), size};
  }

  Drawn input(const Dimensions& dimensions, std::optional<DType> type = {}) {
    if (!type) type = random_.percent(88) ? type_ : random_.one_of({bool_, f16, bf16, f32, i8, u8, i32, f64});
    const Drawn drawn = {placeholder(shape_of(dimensions), *type, fresh("In")), dimensions};
    problem_.arguments.emplace_back(drawn.tensor);
    return drawn;
  }

  Value read(const Drawn& drawn, const Indices& at) {
    return math().convert({drawn.tensor.at(at), drawn.bound});
  }

  void keep(const std::string& kind, const Drawn& stage) {
    problem_.kinds.push_back(kind);
    chain_.push_back(stage);
  }

  void define(const std::string& kind, const Dimensions& dimensions, const Element& element) {
    double bound = 0;
    const auto body = [&](const Indices& at) {
      Value value = element(at);
      while (random_.percent(30)) value = mix(value, dimensions, at);
      bound = value.bound * 1.01;  // bf16 may round up
      return random_.percent(3) ? value.expr > 1 : cast(value.expr, type_);
    };
    const Tensor tensor = compute_indexed(shape_of(dimensions), body, fresh("T"));
    keep(kind, {tensor, dimensions, bound});
  }

  /// Something else that the element at `at` can use.
  Value operand(const Dimensions& dimensions, const Indices& at) {
    const int choice = random_.below(10);
    if (choice == 0 || at.empty()) {
      const ScalarArgument argument = scalar(is_storage_float(type_) ? f32 : type_, fresh("s"));
      problem_.arguments.emplace_back(argument);
      return math().convert({argument, input_bound});
    }
    const int axis = random_.below(at.size());
    if (choice == 1) return math().convert({cast((at[axis] - 3 * at.back()) % 7, i32), 7});
    if (choice <= 4) return read(input({dimensions[axis]}), {at[axis]});
    for (const Drawn& earlier : random_.shuffled(chain_)) {
      if (choice <= 7 && earlier.dimensions == dimensions) return read(earlier, at);
    }
    return read(input(dimensions), at);
  }

  Value mix(const Value& x, const Dimensions& dimensions, const Indices& at) {
    return random_.percent(45) ? math().unary(x) : math().binary(x, operand(dimensions, at));
  }

  void add_stage(const Drawn& x) {
    if (x.dimensions.empty()) return broadcast(x);
    const int axis =
        random_.percent(45) ? static_cast<int>(x.dimensions.size()) - 1 : random_.below(x.dimensions.size());
    const int choice = random_.below(100);
    if (choice < 16 || (choice >= 55 && ++costly_stages_ > 2)) {
      return define("elementwise", x.dimensions,
                    [&](const Indices& at) { return mix(read(x, at), x.dimensions, at); });
    }
    if (choice < 25) return rearrange(x, axis);
    if (choice < 29) return gather(x, axis);
    if (choice < 46) return stencil(x, axis);
    if (choice < 55) return recur(x, axis);
    if (choice < 70) return reduce(x, axis);
    if (choice < 78) return normalize(x, axis);
    if (choice < 85) return slide_window(x, axis);
    contract(x, axis);
  }

  void broadcast(const Drawn& x) {
    const Drawn other = input({draw_dimension(70)});
    define("broadcast", other.dimensions,
           [&](const Indices& at) { return math().binary(read(x, {}), read(other, at)); });
  }

  void rearrange(const Drawn& x, int axis) {
    const Dimension old = x.dimensions[axis];
    const auto remap = [&](const Dimension& dimension, const std::function<Expr(const Expr&)>& source) {
      define("resample", with(x.dimensions, axis, dimension),
             [&](const Indices& at) { return read(x, with(at, axis, source(at[axis]))); });
    };
    if (axis > 0 && random_.percent(20)) {
      const Dimension& rows = x.dimensions[axis - 1];
      const Dimension flat = {rows.extent * old.extent, rows.size * old.size};
      if (old.size > 0 && ir::as_integer(old.extent.node())) {
        return define("flatten", with(without(x.dimensions, axis), axis - 1, flat), [&](Indices at) {
          const Expr position = std::exchange(at[axis - 1], at[axis - 1] / old.extent);
          at.insert(at.begin() + axis, position % old.extent);
          return read(x, at);
        });
      }
    }
    switch (random_.below(x.dimensions.size() > 1 ? 8 : 4)) {
      case 0:
        return remap(old, [&](const Expr& i) { return old.extent - 1 - i; });
      case 1:
        return remap({(old.extent + 1) / 2, (old.size + 1) / 2}, [](const Expr& i) { return 2 * i; });
      case 2:
        return remap({old.extent * 2, old.size * 2}, [](const Expr& i) { return i / 2; });
      case 3:
        return remap(old, [&](const Expr& i) { return (i + 3) % old.extent; });
      default: {
        const int other = (axis + 1) % static_cast<int>(x.dimensions.size());
        define("transpose", with(with(x.dimensions, axis, x.dimensions[other]), other, old),
               [&](const Indices& at) { return read(x, with(with(at, axis, at[other]), other, at[axis])); });
      }
    }
  }

  void gather(const Drawn& x, int axis) {
    const Dimension source = x.dimensions[axis], count = draw_dimension(20);
    const Drawn positions = input({count}, random_.one_of({i32, i64, i16}));
    define("gather", with(x.dimensions, axis, count), [&](const Indices& at) {
      const Expr position = 3 * positions.tensor(at[axis]) + 5;
      return read_near(x, at, axis, position, source.size > 0 && random_.percent(50));
    });
  }

  /// Reads at a position that may be outside, by clamping it or by padding.
  Value read_near(const Drawn& x, const Indices& at, int axis, const Expr& position, bool clamped) {
    const Expr& extent = x.dimensions[axis].extent;
    if (clamped) return read(x, with(at, axis, clamp(position, 0, extent - 1)));
    const Value inside = read(x, with(at, axis, position)), padding = math().constant();
    return {select(position >= 0 && position < extent, inside.expr, padding.expr),
            std::max(inside.bound, padding.bound)};
  }

  void stencil(const Drawn& x, int axis) {
    const int other = random_.below(x.dimensions.size()), reach = random_.between(1, 3);
    if (x.dimensions[axis].size < reach || x.dimensions[other].size < reach || random_.percent(45)) {
      const bool clamped = x.dimensions[axis].size > 0 && random_.percent(50);
      return define(clamped ? "clamped stencil" : "padded stencil", x.dimensions, [&](const Indices& at) {
        Value total = read_near(x, at, axis, at[axis] - 1, clamped);
        for (int tap = 0; tap < reach; ++tap)
          total = math().binary(total, read_near(x, at, axis, at[axis] + tap, clamped));
        return total;
      });
    }
    Dimensions inner = x.dimensions;
    for (const int d : {axis, other})
      inner[d] = {x.dimensions[d].extent - reach, x.dimensions[d].size - reach};
    define("stencil", inner, [&](const Indices& at) {
      Value total = read(x, at);
      for (int tap = 1; tap <= reach; ++tap) {
        const Indices shifted = with(at, other, at[other] + random_.between(0, reach));
        total = math().binary(total, read(x, with(shifted, axis, at[axis] + tap)));
      }
      return total;
    });
  }

  /// A convolution or a pooling.
  void slide_window(const Drawn& x, int axis) {
    const Dimension whole = x.dimensions[axis];
    const int taps = random_.between(2, 7), stride = random_.one_of({1, 1, 1, 2});
    const bool padded = whole.size < taps || random_.percent(35);
    const int lost = padded ? 1 : taps;
    const Dimension windows = {(whole.extent - lost + stride) / stride,
                               (whole.size - lost + stride) / stride};
    define("window", with(x.dimensions, axis, windows), [&](const Indices& at) {
      const ReduceAxis r = reduce_axis(taps, fresh("r"));
      const Expr position = at[axis] * stride + r;
      const Value term =
          padded ? read_near(x, at, axis, position - taps / 2, false) : read(x, with(at, axis, position));
      if (random_.percent(40)) return math().reduce(term, r, taps);
      return math().sum(math().multiply(term, read(input({{taps, taps}}), {r})), r, taps);
    });
  }

  void reduce(const Drawn& x, int axis) {
    const int second = axis > 0 && random_.percent(30) ? random_.below(axis) : -1;
    Dimensions kept = without(x.dimensions, axis);
    if (second >= 0) kept = without(kept, second);
    const auto one_reduction = [&](const Indices& at, const ReduceAxes& axes) {
      Indices source = at;
      if (second >= 0) source.insert(source.begin() + second, axes.front());
      source.insert(source.begin() + axis, axes.back());
      Value term = read(x, source);
      if (random_.percent(40)) term = mix(term, x.dimensions, source);
      return math().reduce(term, axes, count_of(x.dimensions) / count_of(kept));
    };
    define("reduction", kept, [&](const Indices& at) {
      ReduceAxes axes;
      if (second >= 0) axes.push_back(reduce_axis(x.dimensions[second].extent, fresh("r")));
      axes.push_back(reduce_axis(x.dimensions[axis].extent, fresh("r")));
      const Value first = one_reduction(at, axes);
      return random_.percent(20) ? math().binary(first, one_reduction(at, axes)) : first;
    });
  }

  /// Combines each element with a reduction of its row, or of the row's start.
  void normalize(const Drawn& x, int axis) {
    const Dimension row = x.dimensions[axis];
    if (random_.percent(50)) {
      define("reduction", without(x.dimensions, axis), [&](Indices at) {
        const ReduceAxis r = reduce_axis(row.extent, fresh("r"));
        at.insert(at.begin() + axis, r);
        return math().reduce(read(x, at), r, row.size);
      });
      const Drawn total = chain_.back();
      return define("broadcast", x.dimensions, [&](const Indices& at) {
        return math().binary(read(x, at), read(total, without(at, axis)));
      });
    }
    const bool dependent = random_.percent(65);
    define(dependent ? "dependent extent" : "reduction", x.dimensions, [&](const Indices& at) {
      Expr extent = dependent ? at[axis] + random_.below(2) : row.extent;
      if (dependent && random_.percent(30))
        extent = clamp(3 * input({row}, i32).tensor(at[axis]) + 4, 0, row.extent);
      const ReduceAxis r = reduce_axis(extent, fresh("r"));
      Value term = read(x, with(at, axis, r));
      if (random_.percent(25)) {
        const ReduceAxis inner = reduce_axis(minimum(r + 1, 3), fresh("r"));
        term = math().binary(term, math().reduce(read(x, with(at, axis, r - inner)), inner, 3));
      }
      return math().binary(read(x, at), math().reduce(term, r, row.size));
    });
  }

  void contract(const Drawn& x, int axis) {
    const Dimension depth = x.dimensions[axis];
    if (x.dimensions.size() == 2 && x.dimensions[1 - axis].size <= 24 && random_.percent(20)) {
      const Dimension side = x.dimensions[1 - axis];
      return define("contraction", {side, side}, [&](const Indices& at) {  // with its own transpose
        const ReduceAxis r = reduce_axis(depth.extent, fresh("r"));
        const auto row = [&](const Expr& i) { return read(x, with(Indices{i, i}, axis, r)); };
        return math().sum(math().multiply(row(at[0]), row(at[1])), r, depth.size);
      });
    }
    const Dimension width =
        draw_dimension(static_cast<int>(std::clamp<int64_t>(24000 / count_of(x.dimensions), 4, 40)));
    const bool transposed = random_.percent(30);
    const Drawn weights = input(transposed ? Dimensions{width, depth} : Dimensions{depth, width});
    define("contraction", with(x.dimensions, axis, width), [&](const Indices& at) {
      const ReduceAxis r = reduce_axis(depth.extent, fresh("r"));
      const Value a = read(x, with(at, axis, r));
      const Value b = read(weights, transposed ? Indices{at[axis], r} : Indices{r, at[axis]});
      if (random_.percent(60)) return math().sum(math().multiply(a, b), r, depth.size);
      return math().reduce(math().binary(a, b), r, depth.size);
    });
  }

  void recur(const Drawn& x, int axis) {
    const bool reverse = random_.percent(30);
    const Dimension steps = x.dimensions[axis];
    const auto element = [&](const Tensor& tensor, const Indices& at) {
      const Drawn self = {tensor, x.dimensions};
      const Expr done = reverse ? steps.extent - 1 - at[axis] : at[axis];
      const auto earlier = [&](const Expr& lag) {
        return with(at, axis, reverse ? at[axis] + lag : at[axis] - lag);
      };
      Value total = read(x, at);
      if (steps.size > 0 && steps.size <= 48 && random_.percent(25)) {
        const ReduceAxis r = reduce_axis(done, fresh("r"));
        const Value term = math().multiply(read(self, earlier(r + 1)), read(x, earlier(r)));
        total = math().add(total, math().reduce(term, r, steps.size));
      } else {
        for (int lag = random_.one_of({1, 1, 1, 2}); lag > 0; --lag) {
          const int other = random_.below(at.size());
          Indices source = earlier(lag);
          if (other != axis && random_.percent(25)) source[other] = maximum(at[other] - 1, 0);
          const Value before = read(self, source);
          total = math().binary(total, {select(done >= lag, before.expr, 1), before.bound});
        }
      }
      return cast(math().shrink(total).expr, type_);
    };
    const Tensor tensor =
        recurrence_indexed(shape_of(x.dimensions), type_, element, fresh("T"), {axis, reverse});
    keep("recurrence", {tensor, x.dimensions, is_float(type_) ? input_bound : 1e30});
  }

  void try_in_place() {
    const Drawn &first = chain_.front(), &last = chain_.back();
    if (first.dimensions != last.dimensions || first.tensor.dtype() != last.tensor.dtype()) return;
    const ScheduleOptions options = {.in_place = {{last.tensor, first.tensor}}};
    try {
      const Schedule accepted(problem_.arguments, options);
      problem_.options = options;
      problem_.kinds.emplace_back("in place");
    } catch (const DefinitionError&) {
      problem_.kinds.emplace_back("in place, refused");
    }
  }

  Random& random_;
  Problem problem_;
  std::vector<Drawn> chain_;
  DType type_ = f32;
  int run_time_percent_ = 0;
  int costly_stages_ = 0;
  int names_ = 0;
};

}  // namespace

Problem draw_problem(Random& random) { return ProblemBuilder(random).build(); }

}  // namespace lanewise::fuzz
