#include "ir/affine.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "ir/intern.h"
#include "ir/support/error.h"

namespace lanewise::ir {
namespace {

constexpr Type index_type = {DType::index};
constexpr size_t most_distributed_terms = 64;
/// Trying a join simplifies the digit's operand again, so its cost doubles with each level below.
constexpr int deepest_joined = 12;

[[noreturn]] void overflow() {
  throw DefinitionError("an index overflows 64 bits; cast it to i64 for arithmetic that should wrap");
}

int64_t times(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result < -Interval::infinity) overflow();
  return result;
}

int64_t plus(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result) || result < -Interval::infinity) overflow();
  return result;
}

Expr scaled(const Expr& index, int64_t factor) { return Affine().add(index, factor).expr(); }

std::optional<int64_t> constant_divisor(const Expr& atom, Op op) {
  return atom->op == op ? as_integer(atom->args[1]) : std::nullopt;
}

void merge_terms(std::vector<Term>& terms) {
  std::ranges::sort(terms, precedes, &Term::atom);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().atom != term.atom) {
      merged.push_back(std::move(term));
    } else {
      merged.back().coefficient = plus(merged.back().coefficient, term.coefficient);
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  terms = std::move(merged);
}

bool contains(const Affine& sum, const Expr& part) {
  const Affine wanted(part);
  return !wanted.terms.empty() && std::ranges::all_of(wanted.terms, [&](const Term& term) {
    return sum.coefficient_of(term.atom) == term.coefficient;
  });
}

/// Turns x % m + m * (x / m) into x, and x % m + m * (x / m % n) into x % (m * n), once.
bool join_digits(Affine& sum) {
  if (sum.terms.size() < 2) return false;
  const std::vector<Term> terms = sum.terms;  // a join moves them
  for (const Term& digit : terms) {
    const Expr& low = digit.atom;
    const int64_t weight = digit.coefficient;
    if (low->op != Op::Mod || low->args[1]->range.low < 1 || low->depth > deepest_joined) continue;
    const Expr &x = low->args[0], &modulus = low->args[1];
    const auto try_join = [&](const Expr& high, const auto& joined) {
      const Expr part = scaled(high * modulus, weight);
      if (!contains(sum, part)) return false;
      sum.add(low, -weight).add(part, -1).add(joined(), weight);
      return true;
    };
    const auto fixed = as_integer(modulus);
    const auto could_be_high = [&](const Term& term) {
      return !fixed || term.coefficient == static_cast<__int128>(weight) * *fixed;
    };
    if (std::ranges::none_of(sum.terms, could_be_high)) continue;
    const Expr quotient = x / modulus;
    if (try_join(quotient, [&] { return x; })) return true;
    for (const Term& term : terms) {
      const auto count = constant_divisor(term.atom, Op::Mod);
      if (!fixed || !count || term.atom->args[0] != quotient) continue;
      if (try_join(term.atom, [&] { return x % times(*fixed, *count); })) return true;
    }
  }
  return false;
}

void collect_factors(const Expr& atom, Exprs& factors) {
  if (atom->op != Op::Mul) return factors.push_back(atom);
  for (const Expr& arg : atom->args) collect_factors(arg, factors);
}

Expr monomial(const Expr& a, const Expr& b) {
  // Repeated squaring would double the list of factors each time.
  if (a->depth + b->depth > 32) return intern(Op::Mul, index_type, {a, b});
  Exprs factors;
  collect_factors(a, factors);
  collect_factors(b, factors);
  std::ranges::sort(factors, precedes);
  return std::accumulate(factors.begin() + 1, factors.end(), factors[0],
                         [](const Expr& x, const Expr& y) { return intern(Op::Mul, index_type, {x, y}); });
}

Expr multiply(const Expr& a, const Expr& b) {
  const Affine left(a), right(b);
  if (left.terms.size() * right.terms.size() > most_distributed_terms)
    return intern(Op::Mul, index_type, {a, b});
  Affine sum;
  sum.add(a, right.constant);
  for (const Term& y : right.terms) {
    sum.add(y.atom, times(y.coefficient, left.constant));
    for (const Term& x : left.terms) sum.add(monomial(x.atom, y.atom), times(x.coefficient, y.coefficient));
  }
  return sum.expr();
}

/// x = unit * high + low.
struct Digits {
  int64_t unit;
  Expr high, low;
  [[nodiscard]] bool exact() const { return low->range.within(0, unit - 1); }
};

Digits digits(const Expr& x, int64_t unit) {
  Affine high, low;
  const Affine sum(x);
  for (const auto& [atom, coefficient] : sum.terms) {
    coefficient % unit == 0 ? high.add(atom, coefficient / unit) : low.add(atom, coefficient);
  }
  high.constant = floor_div(sum.constant, unit);
  low.constant = floor_mod(sum.constant, unit);
  const Interval range = low.expr()->range;
  if (const int64_t carry = floor_div(range.low, unit);
      range.bounded() && carry == floor_div(range.high, unit)) {
    high.constant += carry;
    low.constant -= carry * unit;
  }
  return {unit, high.expr(), low.expr()};
}

/// Exact digits of x for the largest unit above 1 that divides `multiple`, which may be 0.
std::optional<Digits> exact_digits(const Expr& x, int64_t multiple) {
  std::vector<Term> terms = Affine(x).terms;
  std::ranges::sort(terms, std::greater{}, [](const Term& term) { return std::abs(term.coefficient); });
  int64_t tried = 1;
  for (const Term& term : terms) {
    multiple = std::gcd(multiple, term.coefficient);
    if (multiple == 1) break;
    if (std::exchange(tried, multiple) == multiple) continue;
    if (Digits parts = digits(x, multiple); parts.exact()) return parts;
  }
  return std::nullopt;
}

/// Finds y / d + rest in `x`, as the pair (y + d * rest, d).
std::optional<std::pair<Expr, Expr>> as_one_quotient(const Expr& x) {
  const Affine sum(x);
  const auto is_quotient = [](const Term& term) { return term.atom->op == Op::Div; };
  if (std::ranges::count_if(sum.terms, is_quotient) != 1) return std::nullopt;
  const Term& term = *std::ranges::find_if(sum.terms, is_quotient);
  const Expr& divisor = term.atom->args[1];
  const Expr rest = x - term.atom;
  const bool could_overflow = !(rest->range * divisor->range + term.atom->args[0]->range).bounded();
  if (term.coefficient != 1 || divisor->range.low < 1 || could_overflow) return std::nullopt;
  return std::pair(term.atom->args[0] + divisor * rest, divisor);
}

Expr divide_by_constant(const Expr& x, int64_t divisor) {
  const auto [unit, quotient, rest] = digits(x, divisor);
  if (rest->range.within(0, divisor - 1)) return quotient;
  if (const auto parts = exact_digits(rest, divisor)) return quotient + parts->high / (divisor / parts->unit);
  if (const auto modulus = constant_divisor(rest, Op::Mod); modulus && *modulus % divisor == 0) {
    return quotient + rest->args[0] / divisor % (*modulus / divisor);
  }
  if (const auto inner = as_one_quotient(rest);
      inner && inner->second->op == Op::Const && (inner->second->range * Interval{0, divisor}).bounded()) {
    return quotient + inner->first / (inner->second * divisor);
  }
  return quotient + intern(Op::Div, index_type, {rest, divisor});
}

Expr remainder_by_constant(const Expr& x, int64_t divisor) {
  const Expr rest = digits(x, divisor).low;
  if (rest->range.within(0, divisor - 1)) return rest;
  if (const auto parts = exact_digits(rest, divisor)) {
    return scaled(parts->high % (divisor / parts->unit), parts->unit) + parts->low;
  }
  for (const auto& [atom, coefficient] : Affine(rest).terms) {
    const auto modulus = constant_divisor(atom, Op::Mod);
    if (!modulus || *modulus % divisor != 0 || !atom->args[0]->range.bounded()) continue;
    return Affine(rest).add(atom, -coefficient).add(atom->args[0], coefficient).expr() % divisor;
  }
  return intern(Op::Mod, index_type, {rest, divisor});
}

/// True if `x` is negative, by its range or by the run-time extents of its variables.
bool always_negative(const Expr& x) {
  if (x->range.high < 0) return true;
  Affine most(x);
  bool relaxed = false;
  for (const auto& [atom, coefficient] : Affine(x).terms) {
    const bool is_remainder = atom->op == Op::Mod && atom->args[1]->range.low > 0;
    const Expr extent = atom->op == Op::Var ? atom->var->extent : is_remainder ? atom->args[1] : Expr();
    if (coefficient < 0 || !extent.defined() || extent->op == Op::Const) continue;
    most.add(atom, -coefficient).add(extent - 1, coefficient);
    relaxed = true;
  }
  return relaxed && most.expr()->range.high < 0;
}

Expr divide(Op op, const Expr& x, const Expr& divisor) {
  if (const auto fixed = as_integer(divisor)) {
    if (*fixed == 0) return 0;
    if (*fixed > 0) return op == Op::Div ? divide_by_constant(x, *fixed) : remainder_by_constant(x, *fixed);
    return scaled(divide(op, scaled(x, -1), scaled(divisor, -1)), op == Op::Div ? 1 : -1);
  }
  if (x == Expr(0)) return x;
  if (divisor->range.low > 0) {
    if (x->range.low >= 0 && always_negative(x - divisor)) return op == Op::Div ? Expr(0) : x;
    if (const auto parts = exact_digits(x, divisor->congruence.divisor())) {
      const Expr high = divide(op, parts->high, divisor / parts->unit);
      return op == Op::Div ? high : scaled(high, parts->unit) + parts->low;
    }
  }
  return intern(op, index_type, {x, divisor});
}

/// Compares the positive terms of `difference` with its negative ones.
Expr balanced(Op op, const Expr& difference) {
  Affine left, right;
  const Affine sum(difference);
  for (const auto& [atom, coefficient] : sum.terms)
    (coefficient > 0 ? left : right).add(atom, std::abs(coefficient));
  // Data that was loaded may be as large as an index can be, so it gets nothing added to it.
  const bool constant_goes_left = left.terms.empty() || !right.expr()->range.bounded();
  constant_goes_left ? left.constant = sum.constant : right.constant = -sum.constant;
  return intern(op, {bool_}, {left.expr(), right.expr()});
}

Expr is_negative(const Expr& x) {
  if (always_negative(x)) return boolean(true);
  if (always_negative(-1 - x)) return boolean(false);
  if (const auto parts = exact_digits(x, 0)) return is_negative(parts->high);
  if (const auto quotient = as_one_quotient(x)) return is_negative(quotient->first);
  return balanced(Op::Lt, x);
}

Expr equality(Op op, const Expr& difference) {
  const auto [modulus, remainder] = difference->congruence;
  if (difference->range.low > 0 || difference->range.high < 0 || remainder != 0) return boolean(op == Op::Ne);
  if (modulus == 0) return boolean(op == Op::Eq);
  return balanced(op, scaled(difference, Affine(difference).terms[0].coefficient > 0 ? 1 : -1));
}

/// A constant goes last.
Expr commutative(Op op, const Expr& a, const Expr& b) {
  const bool swap = a->op == Op::Const || (b->op != Op::Const && precedes(b, a));
  return intern(op, index_type, swap ? Exprs{b, a} : Exprs{a, b});
}

Expr extreme(Op op, const Expr& a, const Expr& b) {
  if (always_negative(a - b - 1)) return op == Op::Min ? a : b;
  if (always_negative(b - a - 1)) return op == Op::Min ? b : a;
  return commutative(op, a, b);
}

Expr bitwise(Op op, const Expr& a, const Expr& b) {
  const auto mask = as_integer(b);
  if (!mask) return a->op == Op::Const ? bitwise(op, b, a) : commutative(op, a, b);
  if (*mask == 0) return op == Op::And ? b : a;
  const bool is_low_bits =
      *mask > 0 && *mask < Interval::infinity && std::has_single_bit(*mask + uint64_t{1});
  return op == Op::And && is_low_bits ? a % (*mask + 1) : commutative(op, a, b);
}

}  // namespace

Affine::Affine(const Expr& index) { add(index); }

Affine& Affine::add(const Expr& index, int64_t coefficient) {
  if (coefficient == 0) return *this;
  if (index->op != Op::Const && index->op != Op::Affine) {
    terms.push_back({index, coefficient});
    return *this;
  }
  constant = plus(constant, times(index->value.integer, coefficient));
  for (size_t n = 0; n < index->args.size(); ++n) {
    terms.push_back({index->args[n], times(index->coefficients[n], coefficient)});
  }
  return *this;
}

int64_t Affine::coefficient_of(const Expr& atom) const {
  const auto found = std::ranges::find(terms, atom, &Term::atom);
  return found == terms.end() ? 0 : found->coefficient;
}

Expr Affine::expr() const {
  Affine sum = *this;
  do {
    merge_terms(sum.terms);
  } while (join_digits(sum));
  if (sum.terms.empty()) return sum.constant;
  if (sum.terms.size() == 1 && sum.constant == 0 && sum.terms[0].coefficient == 1) return sum.terms[0].atom;
  ExprNode node = {.op = Op::Affine, .type = index_type, .value = {.integer = sum.constant}};
  for (Term& term : sum.terms) {
    node.args.push_back(std::move(term.atom));
    node.coefficients.push_back(term.coefficient);
  }
  return intern(std::move(node));
}

int64_t constant_term(const Expr& index) {
  return index->op == Op::Const || index->op == Op::Affine ? index->value.integer : 0;
}

Expr index_binary(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::Add:
      return Affine(a).add(b).expr();
    case Op::Sub:
      return Affine(a).add(b, -1).expr();
    case Op::Mul:
      return multiply(a, b);
    case Op::Div:
    case Op::Mod:
      return divide(op, a, b);
    case Op::Min:
    case Op::Max:
      return extreme(op, a, b);
    case Op::And:
    case Op::Or:
    case Op::Xor:
      return bitwise(op, a, b);
    case Op::Lt:
      return is_negative(a - b);
    case Op::Le:
      return is_negative(a - b - 1);
    case Op::Eq:
    case Op::Ne:
      return equality(op, a - b);
    default:
      internal_error("not an operation on indices");
  }
}

}  // namespace lanewise::ir
