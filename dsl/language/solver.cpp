#include "dsl/language/solver.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "dsl/language/value_ranges.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/support/limits.h"

namespace lanewise::dsl {
namespace {

using ir::Affine;
using ir::Expr;
using ir::Exprs;
using ir::Op;

/// `excess <= 0` if that is defined; otherwise all, or any, of `parts`.
struct Formula {
  Expr excess;
  bool is_choice = false;
  std::vector<Formula> parts;
};

/// Writes x % m as x - m * (x / m). With both in one sum they would fold back into x, and be lost.
void add_without_remainders(Affine& sum, const Affine& part, int64_t scale, int& budget) {
  sum.add(part.constant, scale);
  for (const auto& [atom, coefficient] : part.terms) {
    const Expr weight = Affine().add(coefficient, scale).expr();  // which checks for overflow
    const bool expands =
        atom->op == Op::Mod && atom->args[1]->op == Op::Const && --budget >= 0 &&
        (weight->range * atom->args[1]->range).within(-ir::limits::extent, ir::limits::extent);
    if (!expands) {
      sum.add(atom, weight->value.integer);
      continue;
    }
    const Expr &x = atom->args[0], &modulus = atom->args[1];
    add_without_remainders(sum, Affine(x), weight->value.integer, budget);
    add_without_remainders(sum, Affine(x / modulus), -weight->value.integer * modulus->value.integer, budget);
  }
}

Formula at_most(const Expr& a, const Expr& b) {
  Affine excess;
  int budget = 100;
  add_without_remainders(excess, Affine(a - b), 1, budget);
  return {excess.expr()};
}
Formula all(std::vector<Formula> parts) { return {.parts = std::move(parts)}; }
Formula any(std::vector<Formula> parts) { return {.is_choice = true, .parts = std::move(parts)}; }
Formula equal(const Expr& a, const Expr& b) { return all({at_most(a, b), at_most(b, a)}); }

/// Divides by the common factor, which rounds the bound to one that integers can meet.
Expr tightened(const Expr& excess) {
  Affine sum(excess);
  int64_t factor = 0;
  for (const ir::Term& term : sum.terms) factor = std::gcd(factor, term.coefficient);
  if (factor <= 1) return excess;
  for (ir::Term& term : sum.terms) term.coefficient /= factor;
  sum.constant = ir::ceil_div(sum.constant, factor);
  return sum.expr();
}

/// Larger ones could overflow as constraints are combined.
bool has_small_constant(const Expr& index) {
  return ir::constant_term(index) >= -ir::limits::extent && ir::constant_term(index) <= ir::limits::extent;
}

/// A sum of data integers is the sum of their values, unless that lies outside the type.
Formula exact_unless_wrapped(const Expr& atom) {
  const Expr& data = atom->args[0];
  if ((data->op != Op::Add && data->op != Op::Sub) || data->dtype() == u64) return all({});
  const Expr a = ir::cast(DType::index, data->args[0]), b = ir::cast(DType::index, data->args[1]);
  if (!has_small_constant(a) || !has_small_constant(b)) return all({});
  const Expr exact = ir::binary(data->op, a, b);
  return any({equal(atom, exact),
              at_most(std::min(ir::highest(data->dtype()).integer, 2 * ir::limits::extent) + 1, exact),
              at_most(exact, std::max(ir::lowest(data->dtype()).integer, -2 * ir::limits::extent) - 1)});
}

/// Like bounds_in_sizes, it leaves out a range that is as wide as its type.
Formula within(const Expr& atom, ir::Interval range) {
  constexpr int64_t largest_useful = int64_t{1} << 30;
  if (!range.within(-largest_useful, largest_useful)) return all({});
  return all({at_most(range.low, atom), at_most(atom, range.high)});
}

class Solver {
 public:
  Expr solve(const Expr& excess, const Expr& facts, const Exprs& variables) {
    std::vector<Formula> problem = {at_most(1, excess), translate(facts, true)};
    for (const Expr& var : variables) problem.push_back(at_most(0, var));
    for (size_t n = 0; n < problem.size(); ++n) define_atoms(Formula(problem[n]), problem);
    std::vector<const Formula*> pending;
    for (const Formula& formula : problem) pending.push_back(&formula);
    return search(pending, {});
  }

 private:
  /// A condition that says nothing about integers becomes "true", which only loses knowledge.
  Formula translate(const Expr& condition, bool holds) {
    const Op op = condition->op;
    if (--budget_ < 0) return all({});
    if (op == Op::Const) return ir::is_true(condition) == holds ? all({}) : any({});
    if (op == Op::Not) return translate(condition->args[0], !holds);
    if (op == Op::And || op == Op::Or) {
      return {.is_choice = (op == Op::Or) == holds,
              .parts = {translate(condition->args[0], holds), translate(condition->args[1], holds)}};
    }
    if (!ir::is_comparison(op) || !is_integer(condition->args[0]->dtype())) return all({});
    const Expr a = ir::cast(DType::index, condition->args[0]), b = ir::cast(DType::index, condition->args[1]);
    if (!has_small_constant(a) || !has_small_constant(b)) return all({});
    if (condition->args[0]->dtype() == u64) {
      // A large u64 is a negative index, so only a small upper bound says anything.
      const Expr &lesser = holds ? a : b, &greater = holds ? b : a;
      if (op > Op::Le || greater->range.low < 0) return all({});
      return all({at_most(0, lesser), at_most(lesser + ((op == Op::Lt) == holds ? 1 : 0), greater)});
    }
    if (op == Op::Lt) return holds ? at_most(a + 1, b) : at_most(b, a);
    if (op == Op::Le) return holds ? at_most(a, b) : at_most(b + 1, a);
    return (op == Op::Eq) == holds ? equal(a, b) : any({at_most(a + 1, b), at_most(b + 1, a)});
  }

  void define_atoms(const Formula& formula, std::vector<Formula>& problem) {
    for (const Formula& part : formula.parts) define_atoms(part, problem);
    if (!formula.excess.defined()) return;
    for (const ir::Term& term : Affine(formula.excess).terms) {
      if (!seen_.insert(term.atom).second) continue;
      if (ir::only_of_sizes(term.atom)) sizes_.insert(term.atom);
      problem.push_back(definition_of(term.atom));
    }
  }

  Formula definition_of(const Expr& atom) {
    std::vector<Formula> known;
    const ir::Bounds bounds = ir::bounds_in_sizes(atom);
    if (bounds.low.defined()) known.push_back(at_most(bounds.low, atom));
    if (bounds.high.defined()) known.push_back(at_most(atom, bounds.high));
    if (const Expr last = largest_position(atom); last.defined())
      known.push_back(all({at_most(0, atom), at_most(atom, last)}));
    const Exprs& args = atom->args;
    if (atom->op == Op::Div && args[1]->op == Op::Const) {
      known.push_back(
          all({at_most(atom * args[1], args[0]), at_most(args[0], atom * args[1] + args[1] - 1)}));
    } else if (atom->op == Op::Mod && args[1]->op != Op::Const) {
      known.push_back(any({at_most(args[1], 0), all({at_most(0, atom), at_most(atom + 1, args[1])})}));
    } else if (atom->op == Op::Min || atom->op == Op::Max) {
      const int sign = atom->op == Op::Min ? 1 : -1;
      const Expr self = atom * sign, a = args[0] * sign, b = args[1] * sign;
      known.push_back(all({at_most(self, a), at_most(self, b), any({at_most(a, self), at_most(b, self)})}));
    } else if (atom->op == Op::Cast) {
      known.push_back(exact_unless_wrapped(atom));
      if (is_integer(args[0]->dtype())) known.push_back(within(atom, data_ranges_(args[0])));
    } else if (atom->op == Op::Select) {
      known.push_back(any({all({translate(args[0], true), equal(atom, args[1])}),
                           all({translate(args[0], false), equal(atom, args[2])})}));
    }
    return all(std::move(known));
  }

  Expr search(std::vector<const Formula*> pending, Exprs constraints) {
    std::vector<const Formula*> choices;
    while (!pending.empty()) {
      const Formula* next = pending.back();
      pending.pop_back();
      if (next->excess.defined()) constraints.push_back(next->excess);
      if (next->is_choice) {
        choices.push_back(next);
      } else {
        for (const Formula& part : next->parts) pending.push_back(&part);
      }
    }
    Expr without_choices = project(constraints);
    if (choices.empty() || ir::is_false(without_choices) || budget_ < 50) return without_choices;
    budget_ -= 50;
    const Formula* choice = choices.back();
    Expr result = ir::boolean(false);
    for (const Formula& option : choice->parts) {
      choices.back() = &option;
      result = result || search(choices, constraints);
      if (ir::is_true(result)) break;
    }
    return result;
  }

  /// What the constraints ask of the sizes.
  Expr project(const Exprs& constraints) {
    const Exprs on_sizes = eliminate(constraints, true);
    Expr condition = ir::boolean(true);
    for (const Expr& contradiction : eliminate(on_sizes, false))
      condition = condition && ir::le(contradiction, 0);
    for (const Expr& excess : on_sizes) condition = condition && ir::le(excess, 0);
    return condition;
  }

  Exprs eliminate(Exprs constraints, bool keep_sizes) {
    constexpr size_t most_constraints = 400;
    for (;;) {
      Exprs kept;
      ir::ExprSet distinct;
      std::vector<std::pair<Expr, std::array<int64_t, 2>>> uses;  // as a lower and as an upper bound
      for (const Expr& constraint : constraints) {
        const Expr excess = tightened(constraint);
        if (excess->op == Op::Const && excess->range.low > 0) return {excess};
        if (excess->op == Op::Const || kept.size() == most_constraints || !distinct.insert(excess).second)
          continue;
        kept.push_back(excess);
        for (const auto& [atom, coefficient] : Affine(excess).terms) {
          if (keep_sizes && sizes_.contains(atom)) continue;
          auto use = std::ranges::find(uses, atom, &decltype(uses)::value_type::first);
          if (use == uses.end()) use = uses.insert(use, {atom, {}});
          ++use->second[coefficient > 0 ? 1 : 0];
        }
      }
      if (uses.empty()) return kept;
      const Expr atom =
          std::ranges::min(uses, {}, [](const auto& use) { return use.second[0] * use.second[1]; }).first;
      constraints = without(atom, kept);
    }
  }

  static Exprs without(const Expr& atom, const Exprs& constraints) {
    Exprs result;
    for (const Expr& upper : constraints) {
      const int64_t up = Affine(upper).coefficient_of(atom);
      if (up == 0) result.push_back(upper);
      if (up <= 0) continue;
      for (const Expr& lower : constraints) {
        const int64_t down = -Affine(lower).coefficient_of(atom);
        if (down <= 0) continue;
        const int64_t common = std::gcd(up, down);
        if (fits(upper, down / common) && fits(lower, up / common)) {
          result.push_back(Affine().add(upper, down / common).add(lower, up / common).expr());
        }
      }
    }
    return result;
  }

  static bool fits(const Expr& excess, int64_t factor) {
    const Affine sum(excess);
    int64_t largest = std::abs(sum.constant);
    for (const ir::Term& term : sum.terms) largest = std::max(largest, std::abs(term.coefficient));
    return largest < (int64_t{1} << 60) / factor;
  }

  int budget_ = 100'000;
  ir::ExprSet seen_, sizes_;
  ValueRanges data_ranges_;
};

}  // namespace

Expr can_be_positive(const Expr& excess, const Expr& facts, const Exprs& variables) {
  return Solver().solve(excess, facts, variables);
}

}  // namespace lanewise::dsl
