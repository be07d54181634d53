#include "dsl/schedule/online_reduction.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "dsl/language/prints.h"
#include "dsl/schedule/linear_terms.h"
#include "ir/approximate.h"
#include "ir/bounds.h"
#include "ir/masks.h"
#include "ir/nest/factors.h"
#include "ir/plan/queries.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using namespace ir;

bool is_exponential(const Expr& e) { return e->op == Op::Exp || e->op == Op::Exp2; }

/// Whether the reducer is a maximum or a minimum of floats.
bool is_extreme(const ReducerRef& reducer) {
  const Op op = reducer ? reducer->combined[0]->op : Op::Add;
  return (op == Op::Max || op == Op::Min) && is_float(reducer->identity[0]->dtype()) &&
         standard_equivalent(*reducer) == simple_reducer(op, reducer->identity[0]->dtype());
}

bool changes_with_terms(const Stage& stage, const Expr& e) {
  return std::ranges::any_of(std::span(stage.axes).subspan(rank_of(stage)),
                             [&](const Axis& axis) { return uses(e, axis.var); });
}

Expr within_extents(const Stage& stage, Expr mask) {
  for (const Axis& axis : std::span(stage.axes).subspan(rank_of(stage)))
    mask = mask && lt(axis.var, axis.extent);
  return mask;
}

Expr as_separate(const Expr& mask) { return all_of(separate_conditions(mask)); }

/// Whether `mask` is sure to let a term through: the first, or the one on a diagonal.
bool has_a_term(const Stage& stage, const Expr& mask) {
  const auto spatial = std::span(stage.axes).first(rank_of(stage)),
             reduced = std::span(stage.axes).subspan(spatial.size());
  Substitution first;
  for (const Axis& axis : reduced) first[axis.var] = 0;
  const auto holds_at = [&](const Substitution& term) {
    Expr condition = mask;
    for (const Axis& axis : reduced)
      condition = substitute(condition, term) && lt(term.at(axis.var), substitute(axis.extent, term));
    return std::ranges::all_of(separate_conditions(condition), [&](const Expr& part) {
      const bool is_reflexive = (part->op == Op::Eq || part->op == Op::Le) &&
                                !is_float(part->args[0]->dtype()) && part->args[0] == part->args[1];
      return is_reflexive || std::ranges::any_of(spatial, [&](const Axis& axis) {
               return (lt(axis.var, axis.extent) && part) == lt(axis.var, axis.extent);
             });
    });
  };
  return holds_at(first) || std::ranges::any_of(spatial, [&](const Axis& axis) {
           Substitution diagonal = first;
           diagonal[reduced.back().var] = axis.var;
           return holds_at(diagonal);
         });
}

void change_in_results(Stage& stage, const Substitution& changes) {
  for (Result& result : stage.results) result.value = substitute(result.value, changes);
}

/// One element of the tuple of a stage, or of a companion.
struct Element {
  const std::string& name;
  Expr& term;
  Expr total;
  bool is_sum;
};

std::vector<Element> elements_of(Stage& stage) {
  std::vector<Element> elements;
  const auto add = [&](auto& member) {
    for (size_t n = 0; n < member.terms.size(); ++n)
      elements.push_back({member.name, member.terms[n], member.totals[n], sums_element(*member.reducer, n)});
  };
  for (Companion& companion : stage.companions) add(companion);
  add(stage);
  return elements;
}

/// A term without the factors that can be applied to its sum instead.
struct Factored {
  Expr term, reached = boolean(true);
  std::vector<std::pair<Op, Expr>> factors;  // Mul or Div

  [[nodiscard]] Expr applied_to(Expr total) const {
    for (const auto& [op, factor] : factors) total = binary(op, total, cast(total->dtype(), factor));
    return total;
  }
};

/// `is_bounded` says of a value whether it stays within 1, so that f16 can hold it with no factor.
std::optional<Factored> factor_out(const Expr& term, const std::function<bool(const Expr&)>& is_sought,
                                   const std::function<bool(const Expr&)>& is_common,
                                   const std::function<bool(const Expr&)>& is_bounded) {
  Factored result = {term};
  const auto can_wait = [&](const Expr& e) { return is_sought(e) && is_common(e); };
  const auto take_one = [&](const Expr& e, const Expr& reached, bool has_narrow_range) -> Expr {
    const auto take = [&](Op op, const Expr& factor, const Expr& rest, bool must_be_bounded) {
      if (must_be_bounded && !is_bounded(rest)) return Expr();
      result.factors.emplace_back(op, factor);
      result.reached = reached;
      return rest;
    };
    if ((e->op == Op::Mul || e->op == Op::Div) && can_wait(e->args[1]))
      return take(e->op, e->args[1], e->args[0], has_narrow_range);
    if (e->op == Op::Mul && can_wait(e->args[0]))
      return take(Op::Mul, e->args[0], e->args[1], has_narrow_range);
    if (!is_exponential(e) || e->args[0]->op != Op::Sub) return {};
    // exp(x - m - log(l)), and exp(x - (m + log(l))).
    const Expr &x = e->args[0]->args[0], &shift = e->args[0]->args[1];
    const auto power = [&](const Expr& exponent) { return with_args(e, {exponent}); };
    for (size_t n = 0; n < 2 && shift->op == Op::Add; ++n) {
      if (can_wait(shift->args[n]) && !is_sought(shift->args[1 - n]))
        return take(Op::Div, power(shift->args[n]), power(x - shift->args[1 - n]), true);
    }
    return can_wait(shift) ? take(Op::Div, power(shift), power(x), true) : Expr();
  };
  while (result.term.defined() && is_sought(result.term))
    result.term = LinearTerms{is_sought, take_one}(result.term);
  return result.term.defined() ? std::optional(result) : std::nullopt;
}

/// exp(c * (x - r)), where r is made from the total of a running maximum.
class Weight {
 public:
  /// Nothing if `e` has another form, or if x is not what the maximum is taken of.
  static std::optional<Weight> of(const Expr& e, const Stage& stage, const Companion& maximum) {
    if (!is_exponential(e)) return std::nullopt;
    const Expr& total = maximum.totals[0];
    Weight weight(e, maximum);
    Expr rest = e->args[0];
    for (; rest->op == Op::Mul || rest->op == Op::Div || rest->op == Op::Neg;
         rest = Expr(rest->args[uses(rest->args[0], total) ? 0 : 1])) {
      const Expr other =
          rest->op == Op::Neg ? constant(e->dtype(), -1.0) : rest->args[uses(rest->args[0], total) ? 1 : 0];
      if (uses(other, total) || changes_with_terms(stage, other) ||
          (rest->op == Op::Div && other == rest->args[0]))
        return std::nullopt;
      weight.rate_ = binary(rest->op == Op::Div ? Op::Div : Op::Mul, weight.rate_, other);
    }
    if (rest->op != Op::Sub) return std::nullopt;
    const size_t side = uses(rest->args[1], total) ? 1 : 0;
    weight.difference_ = rest;
    weight.reference_ = rest->args[side];
    weight.score_ = rest->args[1 - side];
    if (side == 0) weight.rate_ = unary(Op::Neg, weight.rate_);
    if (changes_with_terms(stage, weight.reference_) || uses(weight.score_, total)) return std::nullopt;
    const MaskedTerms masked = unmasked(*maximum.reducer, maximum.terms);
    if (weight.follows(weight.score_, weight.reference_, maximum.terms[0])) return weight;
    weight.needed_ = masked.mask;
    return weight.follows(weight.score_, weight.reference_, masked.values[0]) ? std::optional(weight)
                                                                              : std::nullopt;
  }

  /// Where the score is among the maximum's terms.
  [[nodiscard]] const Expr& needed() const { return needed_; }
  /// Whether the greatest score has the weight 1.
  [[nodiscard]] bool reaches_one() const { return reference_ == total_; }
  /// Whether weights fall with the distance from the extreme, so that none is above 1.
  [[nodiscard]] bool falls() const {
    return rate_->op == Op::Const && (op_ == Op::Max ? rate_->value.real > 0 : rate_->value.real < 0);
  }

  /// While the maximum is minus infinity, so is every score, and any finite reference gives them the weight
  /// 0.
  [[nodiscard]] Expr running() const {
    return against(score_, select(is_empty(), zero(reference_->type), reference_));
  }
  [[nodiscard]] Expr factor(const Expr& previous) const {
    const Expr before = substitute(reference_, {{total_, previous}});
    return select(eq(before, reference_) || eq(previous, identity_), constant(before->dtype(), 1.0),
                  against(before, reference_));
  }
  /// Where the plain formula subtracts an infinity from itself.
  [[nodiscard]] Expr is_empty() const { return eq(reference_, cast(reference_->dtype(), identity_)); }

 private:
  Weight(const Expr& e, const Companion& maximum)
      : original_(e),
        total_(maximum.totals[0]),
        identity_(maximum.reducer->identity[0]),
        rate_(constant(e->dtype(), 1.0)),
        op_(maximum.reducer->combined[0]->op) {}

  /// Whether `reference` is made from the total as `score` is from `term`, by steps that keep the order. It
  /// may also have a floor, or a stand-in for an empty maximum.
  [[nodiscard]] bool follows(const Expr& score, const Expr& reference, const Expr& term) const {
    if (reference == total_) return score == term;
    const Exprs& args = reference->args;
    if (reference->op == Op::Select) {
      const bool tests_empty = args[0] == eq(total_, identity_) || args[0] == eq(identity_, total_);
      return tests_empty && args[1]->op == Op::Const && follows(score, args[2], term);
    }
    if (reference->op == Op::Cast)
      return substitute(reference, {{total_, term}}) == score && is_float(args[0]->dtype());
    if (args.size() != 2 || uses(args[0], total_) == uses(args[1], total_)) return false;
    const size_t side = uses(args[0], total_) ? 0 : 1;
    if (reference->op == op_) return follows(score, args[side], term);
    const Expr& scale = args[1 - side];
    const bool scales = (reference->op == Op::Mul || (reference->op == Op::Div && side == 0)) &&
                        scale->op == Op::Const && scale->value.real > 0;
    if (!scales || score->op != reference->op) return false;
    return (score->args[1] == scale && follows(score->args[0], args[side], term)) ||
           (score->op == Op::Mul && score->args[0] == scale && follows(score->args[1], args[side], term));
  }

  /// Its error is small beside the greatest weight, so f32 needs no more than the hardware's exp2.
  [[nodiscard]] Expr against(const Expr& score, const Expr& reference) const {
    if (original_->dtype() != f32)
      return substitute(
          original_, {{difference_, difference_->args[0] == score_ ? score - reference : reference - score}});
    return approximate_exp2((score - reference) *
                            (rate_ * constant(f32, original_->op == Op::Exp ? std::numbers::log2e : 1)));
  }

  Expr original_, total_, identity_, rate_;
  Op op_;
  Expr difference_, score_, reference_, needed_ = boolean(true);
};

class OnlineSums {
 public:
  OnlineSums(Stage& stage, const Plan& plan) : stage_(stage), plan_(plan), source_(stage.companions.back()) {
    source_.previous = variable("previous", source_.totals[0]->type);
  }

  void run() {
    for (const Element& element : elements_of(stage_)) {
      if (uses_source(element.term) && !(element.is_sum && (rescale(element) || let_factors_wait(element))))
        refuse(element);
    }
    share_reciprocals();
    change_in_results(stage_, finished_);
    stage_.companions.back() = source_;
    stage_.companions.insert(stage_.companions.end(), flags_.begin(), flags_.end());
  }

 private:
  [[nodiscard]] bool uses_source(const Expr& e) const { return uses_any(e, source_.totals); }

  [[noreturn]] void refuse(const Element& element) const {
    throw Refusal(
        fmt::format("the terms of {0} need all of {1} first. They can share its loop only if {0} is a sum of "
                    "floats, and {1} is "
                    "either in a factor that can wait, such as 1 / {1}, or in exp(c * (x - {1})), as the "
                    "maximum of that same x "
                    "over at least the same terms",
                    element.name, source_.name));
  }

  /// Whether any term has been reached: a companion finds that out, unless it is certain.
  Expr any_term(const Expr& reached) {
    if (has_a_term(stage_, reached)) return boolean(true);
    const Exprs term = {select(reached, boolean(true), boolean(false))};
    const ReducerRef any = simple_reducer(Op::Max, bool_);
    for (const auto* list : {&stage_.companions, &flags_}) {
      for (const Companion& known : *list) {
        if (known.reducer == any && known.terms == term) return known.totals[0];
      }
    }
    Exprs axes = spatial_variables(stage_);
    std::erase_if(axes, [&](const Expr& axis) {
      return std::ranges::count(source_.axes, axis) == 0 && !uses(reached, axis);
    });
    flags_.push_back(
        {source_.name + "_has_terms", axes, any, term, {variable("total", {bool_})}, source_.attachment});
    return flags_.back().totals[0];
  }

  bool rescale(const Element& element) {
    if (!is_extreme(source_.reducer)) return false;
    std::optional<Weight> first;
    Expr any_reached = boolean(false);
    const auto replace = [&](const Expr& e, const Expr& reached, bool /*has_narrow_range*/) -> Expr {
      const std::optional<Weight> weight = Weight::of(e, stage_, source_);
      if (!weight || as_separate(reached && weight->needed()) != as_separate(reached) ||
          (first && first->factor(source_.previous) != weight->factor(source_.previous)))
        return {};
      first = weight;
      any_reached = any_reached || reached;
      return weight->running();
    };
    const Expr term = LinearTerms{[&](const Expr& e) { return uses_source(e); }, replace, true}(element.term);
    const auto is_foreign = [&](const Expr& axis) {
      return std::ranges::count(source_.axes, axis) == 0 && uses(first->factor(source_.previous), axis);
    };
    if (!term.defined() || std::ranges::any_of(spatial_variables(stage_), is_foreign)) return false;
    const DType type = element.total->dtype();
    element.term = term;
    source_.rescalings.push_back({element.total, cast(type, first->factor(source_.previous))});

    const Expr has_terms = any_term(any_reached);
    const Expr repair = select(first->is_empty() && has_terms,
                               constant(type, std::numeric_limits<double>::quiet_NaN()), constant(type, 1.0));
    const bool has_all_terms =
        as_separate(any_reached) == as_separate(unmasked(*source_.reducer, source_.terms).mask) ||
        is_true(any_reached);
    // A maximum over more terms may be NaN where this sum has none.
    finished_[element.total] =
        select(has_all_terms ? boolean(true) : has_terms, element.total * repair, zero({type}));
    if (has_all_terms) repaired_.insert(element.total);
    const Expr bare = unmasked(*simple_reducer(Op::Add, type), {term}).values[0];
    if (has_all_terms && first->reaches_one() && bare == first->running()) normalisers_.insert(element.total);
    return true;
  }

  /// The sum of the weights is at least 1, so its reciprocal can be a part of a row's last rescaling.
  void share_reciprocals() {
    for (const Result& result : stage_.results) {
      for_each_node(result.value, [&](const Expr& e) {
        if (e->op != Op::Div || !repaired_.contains(e->args[0]) || !normalisers_.contains(e->args[1])) return;
        finished_[e] = e->args[0] * (constant(e->dtype(), 1.0) / finished_.at(e->args[1]));
      });
    }
  }

  /// `e`, with the formulas of the elementwise stages that it reads.
  [[nodiscard]] Expr expanded(const Expr& e) const {
    return Rewriter([&](const Expr& node) {
      const Stage* producer = node->op == Op::Load ? producer_of(plan_, node->buffer) : nullptr;
      const bool is_formula = producer != nullptr && is_elementwise(*producer);
      return is_formula ? expanded(element_of(*producer, node->indices())) : node;
    })(e);
  }

  /// For a weight against the maximum of its own scores, the conditions that it counts under, and that the
  /// maximum's terms do not. With none, its greatest value is 1. Nothing if `e` has another form.
  [[nodiscard]] std::optional<Exprs> gaps_in_weight(const Expr& e, const Expr& mask = boolean(true)) const {
    if (e->op == Op::Cast) return gaps_in_weight(e->args[0], mask);
    if (e->op == Op::Select) {
      const MaskedTerms masked = unmasked(*simple_reducer(Op::Add, e->dtype()), {e});
      return masked.values[0] == e ? std::nullopt : gaps_in_weight(masked.values[0], mask && masked.mask);
    }
    for (const Expr& read : is_exponential(e) ? loads_in(e) : Exprs{}) {
      const Stage* maximum = producer_of(plan_, read->buffer);
      if (maximum == nullptr || !is_extreme(maximum->reducer)) continue;
      const Result& result = *std::ranges::find(maximum->results, read->buffer, &Result::buffer);
      Substitution axes = zip(result.indices, read->indices());
      axes[maximum->axes.back().var] = stage_.axes.back().var;
      const std::optional<Weight> weight =
          Weight::of(substitute(e, {{read, substitute(expanded(result.value), axes)}}), stage_,
                     {.reducer = maximum->reducer,
                      .terms = {substitute(expanded(maximum->terms[0]), axes)},
                      .totals = maximum->totals});
      if (!weight || !weight->falls()) continue;
      const Exprs own =
          separate_conditions(substitute(expanded(within_extents(*maximum, unmasked(*maximum).mask)), axes));
      Exprs gaps = separate_conditions(expanded(within_extents(stage_, mask)));
      std::erase_if(gaps, [&](const Expr& gap) { return is_true(gap) || std::ranges::count(own, gap) > 0; });
      return gaps;
    }
    return std::nullopt;
  }

  /// Whether `e` is a weight, and the source a sum of all the weights. That is at least 1, so no weight is
  /// smaller without it.
  [[nodiscard]] bool is_normalised(const Expr& e) const {
    return gaps_in_weight(expanded(e)) && gaps_in_weight(expanded(source_.terms[0])) == Exprs{};
  }

  bool let_factors_wait(const Element& element) {
    const std::optional<Factored> factored = factor_out(
        element.term, [&](const Expr& e) { return uses_source(e); },
        [&](const Expr& e) { return !changes_with_terms(stage_, e); },
        [&](const Expr& e) { return is_normalised(e); });
    if (!factored) return false;
    element.term = factored->term;
    finished_[element.total] =
        select(any_term(factored->reached), factored->applied_to(element.total), zero(element.total->type));
    return true;
  }

  Stage& stage_;
  const Plan& plan_;
  Companion source_;
  std::vector<Companion> flags_;
  Substitution finished_;  // what results take in the place of a total
  ExprSet repaired_, normalisers_;
};

}  // namespace

void make_online(Stage& stage, const Plan& plan) { OnlineSums(stage, plan).run(); }

void move_scales_out(Stage& stage) {
  // Data may be anything where no term counts, and some totals are still changing.
  const bool may_read =
      stage.companions.empty() && is_true(unmasked(stage).mask) &&
      std::ranges::all_of(stage.axes, [](const Axis& axis) { return only_of_sizes(axis.extent); });
  const auto is_scale = [&](const Expr& e) {
    if (e->op == Op::Const) return std::isnormal(e->value.real);
    if (may_read) return !changes_with_terms(stage, e) && !has_prints(e);
    return !e->reads_memory && std::ranges::none_of(free_variables(e), [](const Expr& var) {
      return is_index(var) && !is_size(var);
    });
  };
  // A scale under a cast is a part of a narrow factor.
  const std::function<bool(const Expr&)> holds_scale = [&](const Expr& e) {
    if (e->op == Op::Select) return holds_scale(e->args[1]) && e->args[2] == zero(e->type);
    return e->depth < 64 && (e->op == Op::Mul || e->op == Op::Div) ? std::ranges::any_of(e->args, holds_scale)
                                                                   : is_float(e->dtype()) && is_scale(e);
  };
  for (const Element& element : elements_of(stage)) {
    if (!element.is_sum) continue;
    const std::optional<Factored> factored =
        factor_out(element.term, holds_scale, is_scale, [](const Expr&) { return false; });
    if (!factored || (element.term->op == Op::Mul && leaves_of_product(factored->term).size() < 2)) continue;
    element.term = factored->term;
    change_in_results(stage, {{element.total, factored->applied_to(element.total)}});
  }
}

}  // namespace lanewise::dsl
