#include "tests/fuzz/online/problems.h"

#include <cmath>

#include "tests/fuzz/online/operands.h"
#include "tests/fuzz/oracle/evaluate.h"

namespace lanewise::fuzz {
namespace {

enum class MaskSpelling : uint8_t { where, select, minus_infinity };
enum class ScalePlace : uint8_t { none, queries, terms, scores, exponent, both_sides };

/// Positions are [head, row, key], and a row's results are at [head, row].
class OnlineProblem {
 public:
  OnlineProblem(Random& random, Scale scale) : random_(random), is_large_(scale == Scale::large) {}

  Problem draw() {
    const std::vector<std::pair<const char*, void (OnlineProblem::*)()>> kinds = {
        {"attention", &OnlineProblem::attention},       {"softmax sums", &OnlineProblem::softmax_sums},
        {"back to back", &OnlineProblem::back_to_back}, {"nearest", &OnlineProblem::nearest},
        {"backward", &OnlineProblem::backward},         {"triangular", &OnlineProblem::triangular}};
    const auto [name, define] = kinds[random_.one_of({0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5})];
    problem_.kinds.push_back(std::string("online ") + name);
    (this->*define)();
    for (const Source& source : problem_.computes.sources()) {
      if (source.data) problem_.arguments.push_back(source);
    }
    problem_.arguments.insert(problem_.arguments.end(), outputs_.begin(), outputs_.end());
    return problem_;
  }

 private:
  [[nodiscard]] Terms row_shape() const { return {in_.heads, in_.rows}; }
  [[nodiscard]] Terms score_shape() const { return {in_.heads, in_.rows, in_.keys}; }
  static Terms row_of(const Terms& at) { return {at[0], at[1]}; }

  [[nodiscard]] int draw_most_keys() const {
    if (is_large_) return random_.one_of({512, 4096, 16384});
    return stage_percent_ < 100 ? 64 : random_.one_of({160, 160, 160, 160, 352});
  }

  Term draw_width() {
    if (is_large_) return random_.one_of({32, 64, 64, 72, 80, 96, 100, 128, 128, 128, 192, 256, 512});
    if (at_the_call(in_.heads * in_.rows * in_.keys) < 4000 && stage_percent_ == 100 && random_.percent(25))
      return random_.one_of({64, 80, 128, 128, 256, 272});
    return stage_percent_ < 100 ? random_.one_of({8, 16})
                                : random_.one_of({5, 8, 16, 16, 16, 16, 24, 32, 32, 40, 64});
  }

  /// A stage of its own, or a part of the formulas that read it.
  Element staged(const Terms& shape, const Element& element, int percent = 100) {
    if (!random_.percent(stage_percent_ * percent / 100)) return element;
    const Source stage = problem_.computes.compute(shape, element);
    if (shape.size() == 2 && random_.percent(8)) outputs_.push_back(stage);
    return [=](const Terms& at) { return stage.at(at); };
  }

  /// It may be narrowed, and at times a later stage transposes it.
  void output(const Terms& shape, const Element& element) {
    const bool narrows = random_.percent(50);
    Source result = problem_.computes.compute(shape, [&](const Terms& at) {
      const Term value = element(at);
      return narrows && is_float(value->type) ? cast(value, in_.type) : value;
    });
    if (shape.size() == 3 && random_.percent(10)) {
      result = problem_.computes.compute({shape[1], shape[0], shape[2]},
                                         [&](const Terms& at) { return result.at({at[1], at[0], at[2]}); });
    }
    outputs_.push_back(result);
  }

  [[nodiscard]] Term narrowed(const Term& x) const {
    return narrows_ ? cast(cast(x, in_.type), in_.total) : x;
  }

  /// `term` over the points of `axes` whose score, at `at`, is seen.
  [[nodiscard]] Term masked(Op combine, const Term& term, const Axes& axes, const Terms& at,
                            const std::optional<Element>& seen) const {
    if (!seen || spelling_ == MaskSpelling::minus_infinity) return reduce(combine, term, axes);
    if (spelling_ == MaskSpelling::where) return reduce(combine, term, axes, (*seen)(at));
    const double identity = combine == Op::Add ? 0 : combine == Op::Max ? -INFINITY : INFINITY;
    return reduce(combine, select((*seen)(at), term, identity), axes);
  }

  [[nodiscard]] Element over_keys(Op combine, const Element& term) const {
    return [=, seen = seen_, this](const Terms& row) {
      const Axis j = axis(in_.keys, "j");
      const Terms at = {row[0], row[1], j.index};
      return masked(combine, term(at), {j}, at, seen);
    };
  }

  [[nodiscard]] Element weighted(const Element& weight, const Element& values) const {
    return [=, this](const Terms& at) {
      return over_keys(Op::Add, [&](const Terms& score) {
        return narrowed(weight(score)) * values({at[0], score[2], at[2]});
      })(at);
    };
  }

  Element product(const Element& queries, const Element& keys, const Term& depth, ScalePlace place) {
    return staged(score_shape(), [=, this](const Terms& at) {
      const Axis d = axis(depth, depth_axis);
      const Term query = queries({at[0], at[1], d.index});
      const Term term =
          (place == ScalePlace::queries ? narrowed(query * scale_) : query) * keys({at[0], at[2], d.index});
      const Term sum = reduce(Op::Add, place == ScalePlace::terms ? term * scale_ : term, {d});
      return place == ScalePlace::scores ? sum * scale_ : sum;
    });
  }

  Element draw_product() {
    const Term depth = draw_width();
    const Element queries = in_.of_rows(depth);
    return product(queries, in_.of_keys(depth), depth, scale_place_);
  }

  Element adjusted(const Element& scores) {
    Element changed = scores;
    const int kind = random_.below(10);
    if (kind == 0) {
      changed = [=](const Terms& at) { return 20 * unary(Op::Tanh, scores(at) / 20); };
    } else if (kind == 1) {
      changed = [=, total = in_.total](const Terms& at) {
        return scores(at) + cast(at[2] - at[1], total) * 0.25;
      };
    } else if (kind == 2) {
      changed = [=, bias = in_.bias({in_.keys}, may_be_huge())](const Terms& at) {
        return scores(at) + bias({at[2]});
      };
    } else if (kind <= 4) {
      changed = [=, bias = in_.bias({in_.rows, in_.keys}, may_be_huge())](const Terms& at) {
        return scores(at) + bias({at[1], at[2]});
      };
    }
    if (kind <= 4) changed = staged(score_shape(), changed, 50);
    if (!seen_ || spelling_ != MaskSpelling::minus_infinity) return changed;
    const double low = may_be_huge() ? random_.one_of<double>({-INFINITY, -INFINITY, -1e30}) : -INFINITY;
    return staged(
        score_shape(), [=, this](const Terms& at) { return select((*seen_)(at), changed(at), low); }, 50);
  }

  /// A log-sum loses the logarithm beside a huge maximum, which a factor that waits does not.
  [[nodiscard]] bool may_be_huge() const { return !uses_log_sum_; }

  struct Softmax {
    Element weight, total, log_sum, normalised;
  };

  Softmax softmax(const Element& scores) {
    const bool takes_minimum = random_.percent(5) && spelling_ != MaskSpelling::minus_infinity;
    const Op extreme = takes_minimum ? Op::Min : Op::Max;
    std::optional<Element> sink;
    if (random_.percent(12)) sink = in_.plain({in_.heads});
    const bool stands_in = !sink && !takes_minimum && random_.percent(10);
    // The maximum may have more terms than the sums, or fewer, and then it cannot rescale them.
    const std::optional<Element> seen = seen_;
    if (random_.percent(15)) seen_ = random_.percent(80) || uses_log_sum_ ? std::nullopt : in_.draw_mask();
    const Element found = over_keys(extreme, scores);
    seen_ = seen;
    const Element top = staged(row_shape(), [=](const Terms& at) {
      const Term value = found(at);
      return sink        ? binary(extreme, value, (*sink)({at[0]}))
             : stands_in ? select(equal(value, -INFINITY), 0, value)
                         : value;
    });
    const Op power = uses_log_sum_ || random_.percent(85) ? Op::Exp : Op::Exp2;
    const auto raised = [=, this, is_fast = random_.percent(10)](const Term& score, const Term& reference) {
      const Term a = takes_minimum ? reference : score, b = takes_minimum ? score : reference;
      const Term exponent = scale_place_ == ScalePlace::exponent     ? (a - b) * scale_
                            : scale_place_ == ScalePlace::both_sides ? a * 0.25 - b * 0.25
                                                                     : a - b;
      return is_fast ? approximate(power, exponent) : unary(power, exponent);
    };
    Softmax made;
    made.weight =
        staged(score_shape(), [=](const Terms& at) { return raised(scores(at), top(row_of(at))); }, 70);
    made.total = staged(row_shape(), [=, sum = over_keys(Op::Add, made.weight)](const Terms& at) {
      return sink ? sum(at) + raised((*sink)({at[0]}), top(at)) : sum(at);
    });
    made.log_sum = [=](const Terms& at) { return top(at) + unary(Op::Log, made.total(at)); };
    made.normalised = [=, multiplies = random_.percent(25), this](const Terms& at) {
      if (uses_log_sum_ && !takes_minimum) return unary(Op::Exp, scores(at) - made.log_sum(row_of(at)));
      return multiplies ? made.weight(at) * (1 / made.total(row_of(at)))
                        : made.weight(at) / made.total(row_of(at));
    };
    return made;
  }

  void attention() {
    const Softmax p = softmax(adjusted(draw_product()));
    const Terms shape = {in_.heads, in_.rows, draw_width()};
    const Element values = in_.of_keys(shape[2]);
    if (uses_log_sum_ || random_.percent(35)) {
      output(shape, weighted(staged(score_shape(), p.normalised, 50), values));
    } else {
      const Element sums = staged(shape, weighted(p.weight, values), 25);
      output(shape, [&](const Terms& at) { return sums(at) / p.total(row_of(at)); });
    }
    if (random_.percent(30)) output(row_shape(), p.log_sum);
    if (random_.percent(8)) output(shape, weighted(p.weight, in_.of_keys(shape[2])));
  }

  void softmax_sums() {
    const Element scores =
        adjusted(random_.percent(50) ? draw_product() : in_.bias(score_shape(), may_be_huge()));
    const Softmax p = softmax(scores);
    const int kind = random_.below(4);
    if (kind == 0) return output(score_shape(), p.normalised);
    if (kind == 1) {
      const Element values = in_.plain({in_.keys});
      return output(row_shape(),
                    over_keys(Op::Add, [&](const Terms& at) { return p.normalised(at) * values({at[2]}); }));
    }
    output(row_shape(), [&](const Terms& at) {
      return kind == 2
                 ? p.log_sum(at)
                 : select(in_.keys > 0,
                          p.log_sum(at) - scores({at[0], at[1], maximum(minimum(at[1], in_.keys - 1), 0)}),
                          0);
    });
  }

  void back_to_back() {
    const Element scores = adjusted(draw_product());
    const Element weight = staged(score_shape(), [=](const Terms& at) { return maximum(scores(at), 0); }, 50);
    const Terms shape = {in_.heads, in_.rows, draw_width()};
    const Element sums = weighted(weight, in_.of_keys(shape[2]));
    if (random_.percent(60)) return output(shape, sums);
    const Element total = staged(row_shape(), over_keys(Op::Add, weight));
    output(shape, [&](const Terms& at) { return sums(at) / total(row_of(at)); });
  }

  void nearest() {
    const Element scores = adjusted(draw_product());
    const Op extreme = random_.one_of({Op::Min, Op::Max});
    const auto position = [&](const Terms& row) {
      const Axis j = axis(in_.keys, "j");
      const Terms at = {row[0], row[1], j.index};
      return position_of(extreme, scores(at), {j}, seen_ ? std::optional((*seen_)(at)) : std::nullopt);
    };
    output(row_shape(), position);
    if (random_.percent(40)) output(row_shape(), over_keys(extreme, scores));
  }

  void backward() {
    const Term depth = draw_width();
    const Element queries = in_.of_rows(depth), keys = in_.of_keys(depth);
    const Element values = in_.of_keys(depth), gradients = in_.of_rows(depth);
    const Element log_sum = in_.plain(row_shape()), delta = in_.plain(row_shape());
    const Element scores = product(queries, keys, depth, ScalePlace::none);
    const Element weight = staged(score_shape(), [=](const Terms& at) {
      return unary(Op::Exp, scores(at) * 0.03125 - log_sum(row_of(at)));
    });
    const Element of_weight = product(gradients, values, depth, ScalePlace::none);
    const Element of_score = staged(score_shape(), [=](const Terms& at) {
      return weight(at) * (of_weight(at) - delta(row_of(at))) * 0.0625;
    });
    const auto over_rows = [&](const Element& left, const Element& right) {
      output({in_.heads / in_.group, in_.keys, depth}, [&](const Terms& at) {
        const Axis g = axis(in_.group, "g"), i = axis(in_.rows, "q");
        const Terms score = {in_.group > 1 ? at[0] * in_.group + g.index : at[0], i.index, at[1]};
        const Term term = narrowed(left(score)) * right({score[0], i.index, at[2]});
        return masked(Op::Add, term, in_.group > 1 ? Axes{g, i} : Axes{i}, score, seen_);
      });
    };
    if (random_.percent(60)) output({in_.heads, in_.rows, depth}, weighted(of_score, keys));
    if (random_.percent(80)) over_rows(of_score, queries);
    over_rows(weight, gradients);
  }

  /// The mask follows the rows of the result, or its columns.
  void triangular() {
    const bool is_turned = random_.percent(35),
               masks_operand = seen_ && spelling_ == MaskSpelling::minus_infinity;
    const Term width = random_.one_of({16, 24, 64, 70});
    const Element matrix = in_.of_rows(in_.keys);
    const Element values = in_.of_keys(width);
    Element sums = weighted(
        [&](const Terms& at) { return masks_operand ? select((*seen_)(at), matrix(at), 0) : matrix(at); },
        values);
    if (random_.percent(25)) {  // the upper triangle or a band of it, counted from the diagonal
      sums = [&, is_band = random_.percent(30)](const Terms& at) {
        const Axis k = axis(is_band ? minimum(in_.keys - at[1], 40) : in_.keys - at[1], "j");
        const Terms score = {at[0], at[1], at[1] + k.index};
        return masked(Op::Add, matrix(score) * values({at[0], score[2], at[2]}), {k}, score, seen_);
      };
    }
    if (!is_turned) return output({in_.heads, in_.rows, width}, sums);
    output({in_.heads, width, in_.rows}, [&](const Terms& at) { return sums({at[0], at[2], at[1]}); });
  }

  Term draw_scale() {
    const double scale = random_.one_of({0.125, 0.125, 0.17});
    if (random_.percent(85)) return scale;
    return problem_.computes.scalar(in_.total,
                                    {.real = random_.one_of({0.125, 0.125, 0.125, 2.0, 0.0, -0.125})});
  }

  Random& random_;
  bool is_large_;
  Problem problem_;
  int stage_percent_ = random_.one_of({100, 100, 100, 100, 100, 60, 0});
  OnlineOperands in_{random_, problem_, draw_most_keys(), is_large_ ? random_.one_of({1, 3, 8}) : 1};
  std::optional<Element> seen_ = in_.draw_mask();
  MaskSpelling spelling_ = static_cast<MaskSpelling>(random_.one_of({0, 0, 0, 1, 2}));
  ScalePlace scale_place_ = static_cast<ScalePlace>(random_.one_of({0, 1, 2, 3, 3, 4, 4, 5}));
  Term scale_ = draw_scale();
  bool uses_log_sum_ = scale_place_ < ScalePlace::exponent && random_.percent(15);
  bool narrows_ = random_.percent(80);  // each factor of a product to the type of the operands
  std::vector<Source> outputs_;
};

}  // namespace

Problem draw_online_problem(Random& random, Scale scale) { return OnlineProblem(random, scale).draw(); }

}  // namespace lanewise::fuzz
