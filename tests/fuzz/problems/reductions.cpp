#include <algorithm>

#include "tests/fuzz/oracle/evaluate.h"
#include "tests/fuzz/problems/stages.h"

namespace lanewise::fuzz {
namespace {

/// The terms that the reductions of a small stage may add in all.
constexpr int64_t most_terms = 12'000;

/// The indices that a formula may use, with the extent that each stays below.
struct Scope {
  Terms indices, shape;

  [[nodiscard]] Scope inside(const Term& index, const Term& extent) const {
    const int end = static_cast<int>(indices.size());
    return {with_inserted(indices, end, index), with_inserted(shape, end, extent)};
  }
};

/// Draws formulas that reduce one tensor.
class Reductions {
 public:
  Reductions(Chain& chain, const Source& x) : chain_(chain), random_(chain.random()), x_(x) {}

  /// One reduction or several over the dimensions `along`. `at` gives the position in the others.
  Term formula(const Scope& scope, const Terms& at, const std::vector<int>& along) {
    const Axes axes = draw_axes(scope, along);
    Term value = reduction(scope, at, along, axes);
    for (int more = random_.one_of({0, 0, 0, 0, 1, 1, 2}); more > 0; --more) {
      chain_.note("several reductions");
      const Term other = random_.percent(25)   ? of_another_input()
                         : random_.percent(50) ? reduction(scope, at, along, axes)
                                               : reduction(scope, at, along, draw_axes(scope, along));
      value = random_.percent(50) ? chain_.math().binary(value, other) : chain_.math().binary(other, value);
    }
    if (!random_.percent(20)) return value;
    chain_.note("reduction under select");
    if (random_.percent(30)) return select_short_rows(scope, at, along, value);
    const Term condition = draw_condition(scope);
    const Term other =
        random_.percent(50) ? chain_.math().literal() : reduction(scope, at, along, draw_axes(scope, along));
    return random_.percent(50) ? select(condition, value, other) : select(condition, other, value);
  }

 private:
  [[nodiscard]] bool can_afford(const Scope& scope, const Term& extent) const {
    return chain_.is_large() || count_of(scope.shape) * count_of({extent}) <= most_terms;
  }

  /// An integer from a new input, which follows one index of the scope.
  Term datum(const Scope& scope, std::vector<int> choices) {
    if (scope.indices.empty()) return chain_.integers({}, std::move(choices)).at({});
    const int n = random_.below(scope.indices.size());
    return chain_.integers({scope.shape[n]}, std::move(choices)).at({scope.indices[n]});
  }

  /// How many of a few data are positive.
  Term count_of_positives(const Scope& scope) {
    const int width = random_.between(2, 6);
    const Axis r = chain_.axis(width);
    const Scope own =
        scope.indices.empty() || random_.percent(30) ? Scope{} : Scope{{scope.indices[0]}, {scope.shape[0]}};
    const Scope both = own.inside(r.index, width);
    return cast(reduce(Op::Add, chain_.integers(both.shape, {-1, 0, 1}).at(both.indices) > 0, {r}), i32);
  }

  /// At most `whole`.
  Term draw_extent(const Scope& scope, const Term& whole) {
    const int choice = random_.below(100);
    if (choice < 45) return whole;
    if (choice < 70 || (choice < 82 && scope.indices.empty())) {
      chain_.note("derived extent");
      const bool is_size = whole->op == Op::Const && !whole->is_literal;
      return is_size && random_.percent(15) ? whole - 3 : chain_.part_of(whole);  // the first may be negative
    }
    const Term limit = random_.percent(35) ? chain_.part_of(whole) : whole;
    if (choice < 82) {
      chain_.note("extent from an index");
      const Term index = random_.one_of(scope.indices);
      return minimum(index + random_.below(2), limit);
    }
    chain_.note("extent from data");
    if (choice < 86) return minimum(count_of_positives(scope), limit);
    const Term length = datum(scope, {-2, 0, 1, 2, 3, 5, 9, 20, 1 << 30});
    return random_.percent(50) ? minimum(length, limit) : clamp(length, 0, limit);
  }

  Axes draw_axes(Scope scope, const std::vector<int>& along) {
    Axes axes;
    for (const int d : along) {
      const Term extent =
          can_afford(scope, x_.shape[d]) ? draw_extent(scope, x_.shape[d]) : minimum(x_.shape[d], 3);
      axes.push_back(chain_.axis(extent));
      scope = scope.inside(axes.back().index, x_.shape[d]);
    }
    return axes;
  }

  Term reduction(Scope scope, Terms at, const std::vector<int>& along, const Axes& axes) {
    for (size_t n = 0; n < along.size(); ++n) {
      at[along[n]] = axes[n].index;
      scope = scope.inside(axes[n].index, x_.shape[along[n]]);
    }
    Term term = chain_.read(x_, at);
    if (random_.percent(40)) term = chain_.mix(term, x_.shape, at);
    if (random_.percent(12)) term = select(draw_condition(scope), term, chain_.math().literal());
    if (depth_ < 2 && can_afford(scope, 3) && random_.percent(20)) {
      chain_.note("nested reduction");
      ++depth_;
      const Term inner = formula(scope, at, {random_.below(at.size())});
      --depth_;
      term = chain_.math().binary(term, inner);
    }
    if (!random_.percent(30)) return chain_.math().reduce(term, axes);
    chain_.note("masked reduction");
    return chain_.math().reduce(term, axes, draw_mask(scope, random_.one_of(axes).index));
  }

  /// Mostly one that bounds the loop over `index`, from below or above.
  Term draw_mask(const Scope& scope, const Term& index) {
    const int choice = random_.below(10);
    if (choice == 0) return draw_condition(scope);
    if (choice <= 2) {
      const Term first = draw_mask(scope, index), second = draw_mask(scope, index);
      return random_.percent(65) ? first && second : first || second;
    }
    const Term base = choice == 3   ? random_.one_of(scope.shape)
                      : choice <= 5 ? cast(datum(scope, {-2, 0, 1, 3, 9, 20, 1 << 30}), i64)
                                    : random_.one_of(scope.indices);
    const int factor = random_.one_of({1, 1, 1, 2, -1}), shift = random_.between(-3, 6);
    const int divisor = random_.one_of({1, 1, 1, 3, 4});
    const Term left = index / divisor, right = base * factor + shift;
    const Op op = random_.one_of({Op::Lt, Op::Lt, Op::Le, Op::Le, Op::Eq, Op::Ne});
    return random_.percent(50) ? binary(op, left, right) : binary(op, right, left);
  }

  Term of_another_input() {
    const Source other = chain_.input({chain_.dimension(12)});
    const Axis r = chain_.axis(other.shape[0]);
    return chain_.math().reduce(chain_.read(other, {r.index}), {r});
  }

  Term draw_condition(const Scope& scope) {
    const int choice = random_.below(3);
    if (choice == 0) return count_of_positives(scope) > 0;
    if (choice == 1 || scope.indices.empty()) return datum(scope, {0, 1}) > 0;
    const Term index = random_.one_of(scope.indices);
    return random_.percent(50) ? index % 3 > 0 : index <= random_.one_of(scope.indices) / 2 + 1;
  }

  /// A reduction with no bound, whose extent is too long to run where it is not taken.
  Term select_short_rows(const Scope& scope, Terms at, const std::vector<int>& along, const Term& otherwise) {
    const Term length = datum(scope, {-1, 0, 1, 2, 4, 7, 2'000'000'000});
    const Axis r = chain_.axis(length), s = chain_.axis(2);
    for (const int d : along) {
      if (at_the_call(x_.shape[d]) == 0) return otherwise;
      at[d] = clamp(r.index, 0, x_.shape[d] - 1);
    }
    chain_.note("unbounded extent");
    const Term is_short =
        random_.percent(50) ? length < 100 : cast(reduce(Op::Add, length < s.index + 100, {s}), i32) > 0;
    return select(is_short, chain_.math().reduce(chain_.read(x_, at), {r}), otherwise);
  }

  Chain& chain_;
  Random& random_;
  const Source& x_;
  int depth_ = 0;
};

/// Reduces each row of `element`, in a stage of its own or wherever the result is used.
Chain::Element of_rows(Chain& chain, const Terms& shape, int along, Op combine,
                       const Chain::Element& element) {
  auto reduced = [=, &chain](const Terms& at) {
    const Axis r = chain.axis(shape[along]);
    const Term term = element(with(at, along, r.index));
    return combine == Op::Add ? chain.math().sum(term, {r}) : reduce(combine, term, {r});
  };
  if (chain.random().percent(50)) return reduced;
  const Source stage = chain.define("reduction", without(shape, along),
                                    [&](const Terms& at) { return reduced(with_inserted(at, along, 0)); });
  return [=, &chain](const Terms& at) { return chain.read(stage, without(at, along)); };
}

}  // namespace

void add_reductions(Chain& chain, const Source& x, int along) {
  std::vector<int> reduced = {along};
  if (along > 0 && chain.random().percent(30)) reduced = {chain.random().below(along), along};
  Terms kept = without(x.shape, along);
  if (reduced.size() > 1) kept = without(kept, reduced[0]);
  chain.define("reduction", kept, [&](const Terms& at) {
    Terms position = at;
    for (const int d : reduced) position = with_inserted(position, d, 0);
    return Reductions(chain, x).formula({at, kept}, position, reduced);
  });
}

void add_normalization(Chain& chain, const Source& x, int along) {
  std::optional<Source> totals;
  if (chain.random().percent(40)) {
    totals = chain.define("reduction", without(x.shape, along), [&](const Terms& at) {
      return Reductions(chain, x).formula({at, without(x.shape, along)}, with_inserted(at, along, 0),
                                          {along});
    });
  }
  chain.define("normalization", x.shape, [&](const Terms& at) {
    const Term total = totals ? chain.read(*totals, without(at, along))
                              : Reductions(chain, x).formula({at, x.shape}, at, {along});
    return chain.math().binary(chain.read(x, at), total);
  });
}

void add_softmax(Chain& chain, const Source& x, int along) {
  const Term scale = chain.math().literal();
  Chain::Element score = [&](const Terms& at) { return chain.read(x, at) * scale; };
  if (chain.random().percent(50)) {
    score = [&, stage = chain.define("elementwise", x.shape, score)](const Terms& at) {
      return chain.read(stage, at);
    };
  }
  const Chain::Element top = of_rows(chain, x.shape, along, Op::Max, score);
  const auto weight = [&](const Terms& at) {
    const Term own = score(at), below = own - top(at);
    return is_float(chain.type()) ? unary(Op::Exp, below) : below;
  };
  const Chain::Element total = of_rows(chain, x.shape, along, Op::Add, weight);
  chain.define("softmax", x.shape, [&](const Terms& at) {
    const Term own = weight(at);
    return own / total(at);
  });
}

void add_window(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const int taps = random.between(2, 7), stride = random.one_of({1, 1, 1, 2});
  const bool pads = at_the_call(x.shape[along]) < taps || random.percent(35);
  const Term windows = (x.shape[along] - (pads ? 1 : taps) + stride) / stride;
  chain.define("window", with(x.shape, along, windows), [&](const Terms& at) {
    const Axis r = chain.axis(random.percent(15) ? minimum(x.shape[along], taps) : taps);
    const Term position = at[along] * stride + r.index;
    const Term term = pads ? chain.read_near(x, at, along, position - taps / 2, false)
                           : chain.read(x, with(at, along, position));
    if (random.percent(40)) return chain.math().reduce(term, {r});
    return chain.math().dot(term, chain.read(chain.input({taps}), {r.index}), {r});
  });
}

void add_bins(Chain& chain, const Source& x, int along) {
  Random& random = chain.random();
  const int side = chain.is_large() ? random.one_of({4, 8, 16}) : random.between(2, 3);
  const int bins = chain.is_large() ? random.one_of({8, 16, 32}) : random.between(2, 4);
  std::vector<int> cut = {along};
  if (along > 0) cut = {along - 1, along};
  Terms shape = x.shape;
  for (const int d : cut) shape[d] = (shape[d] + side - 1) / side;
  const int place = random.percent(50) ? 0 : static_cast<int>(shape.size());
  chain.define("bins", with_inserted(shape, place, bins), [&](const Terms& at) {
    Terms position = without(at, place);
    Axes axes;
    for (const int d : cut) {
      axes.push_back(chain.axis(side));
      position[d] = minimum(position[d] * side + axes.back().index, x.shape[d] - 1);
    }
    const Term value = chain.read(x, position);
    return chain.math().sum(select(equal(cast(value, i64) % bins, at[place]), value, 0), axes);
  });
}

}  // namespace lanewise::fuzz
