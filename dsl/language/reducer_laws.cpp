#include "dsl/language/reducer_laws.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/approximate.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Exprs;

bool agree(const Exprs& left, const Exprs& right) {
  return std::ranges::equal(left, right, [](const ir::Expr& a, const ir::Expr& b) {
    if (!is_float(a->dtype())) return a == b;
    const double x = a->value.real, y = b->value.real, tolerance = a->dtype() == f64 ? 1e-9 : 2e-4;
    if (!std::isfinite(x) || !std::isfinite(y)) return x == y || (std::isnan(x) && std::isnan(y));
    return std::abs(x - y) <= tolerance * std::max({1.0, std::abs(x), std::abs(y)});
  });
}

bool has_no_nan(const Exprs& tuple) {
  return std::ranges::none_of(tuple, [](const ir::Expr& value) { return std::isnan(value->value.real); });
}

std::string shown(const Exprs& tuple) {
  std::vector<std::string> texts;
  for (const ir::Expr& value : tuple)
    texts.push_back(is_float(value->dtype()) ? fmt::format("{:g}", value->value.real)
                                             : fmt::to_string(value->value.integer));
  return tuple.size() == 1 ? texts[0] : fmt::format("({})", fmt::join(texts, ", "));
}

class Laws {
 public:
  Laws(const ir::Reducer& reducer, const std::vector<bool>& may_be_negative)
      : reducer_(reducer), may_be_negative_(may_be_negative) {}

  void check(bool must_commute) {
    constexpr int rounds = 64;
    // A maximum that starts from 0 would lose every negative term.
    if (const DType type = identity_[0]->dtype();
        identity_.size() == 1 && (is_float(type) || is_signed(type))) {
      const Exprs negative = {ir::constant(type, -3.0)};
      if (negative != identity_ && f(identity_, negative) == identity_) check_identity(negative);
    }
    for (int round = 0; round < rounds; ++round) {
      const Exprs a = draw(), b = draw(), c = round % 2 == 0 ? draw() : draw_partial_result();
      if (const Exprs left = f(f(a, b), c), right = f(a, f(b, c)); !agree(left, right)) {
        refuse(
            fmt::format("is not associative: for a = {}, b = {} and c = {}, f(f(a, b), c) is {}, but "
                        "f(a, f(b, c)) is {}",
                        shown(a), shown(b), shown(c), shown(left), shown(right)));
      }
      drawn_.insert(drawn_.end(), {a, b, c});
    }
    for (const Exprs& value : drawn_) check_identity(value);
    for (size_t n = 1; n < drawn_.size() && must_commute; ++n) {
      const Exprs &a = drawn_[n - 1], &b = drawn_[n];
      if (agree(f(a, b), f(b, a))) continue;
      refuse(fmt::format(
          "is not commutative: for a = {} and b = {}, f(a, b) is {}, but f(b, a) is {}. A reduction "
          "takes its terms in any order; break the tie, or use a scan",
          shown(a), shown(b), shown(f(a, b)), shown(f(b, a))));
    }
  }

 private:
  [[nodiscard]] Exprs f(const Exprs& a, const Exprs& b) const {
    // The hardware's approximations do not fold to constants.
    ir::Rewriter exactly([](const ir::Expr& e) {
      if (!ir::is_approximate(e)) return e;
      return e->args.size() == 1 ? ir::unary(e->op, e->args[0]) : ir::binary(e->op, e->args[0], e->args[1]);
    });
    Exprs combined = reducer_.combine(a, b);
    for (ir::Expr& value : combined) value = exactly(value);
    return combined;
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw DefinitionError(fmt::format("the function of {} {}", reducer_.name, problem));
  }

  void check_identity(const Exprs& x) const {
    for (const auto& [a, b] : {std::pair(identity_, x), std::pair(x, identity_)}) {
      if (agree(f(a, b), x)) continue;
      refuse(fmt::format("does not have {} as its identity: f({}, {}) is {}", shown(identity_), shown(a),
                         shown(b), shown(f(a, b))));
    }
  }

  /// From few values, so that some tie. A count beside other elements is positive. Every term meets the
  /// identity, so a function that changes it then, as hypot drops a sign, is tested on what comes out.
  Exprs draw() {
    Exprs tuple;
    for (size_t n = 0; n < identity_.size(); ++n) {
      const DType type = identity_[n]->dtype();
      const bool is_count =
          identity_.size() > 1 && reducer_.combined[n]->op == ir::Op::Add &&
          std::ranges::is_permutation(reducer_.combined[n]->args, Exprs{reducer_.left[n], reducer_.right[n]});
      const double size = static_cast<double>(random_() % (type == bool_ ? 2 : 8)) + (is_count ? 1 : 0);
      const bool is_negative = may_be_negative_[n] && !is_count && random_() % 2 == 0;
      tuple.push_back(
          ir::constant(type, (is_negative ? -size : size) * (is_float(type) && !is_count ? 0.5 : 1)));
    }
    const Exprs settled = f(identity_, tuple);
    return has_no_nan(settled) && f(identity_, settled) == settled && settled != identity_ ? settled : tuple;
  }

  Exprs draw_partial_result() {
    const Exprs a = draw(), combined = f(a, draw());
    return has_no_nan(combined) ? combined : a;
  }

  const ir::Reducer& reducer_;
  const Exprs& identity_ = reducer_.identity;
  const std::vector<bool>& may_be_negative_;
  std::mt19937 random_{0};
  std::vector<Exprs> drawn_;
};

}  // namespace

void check_laws(const ir::Reducer& reducer, const std::vector<bool>& may_be_negative, bool must_commute) {
  Laws(reducer, may_be_negative).check(must_commute);
}

bool keeps_identity(const ir::Reducer& reducer) {
  return agree(reducer.combine(reducer.identity, reducer.identity), reducer.identity);
}

}  // namespace lanewise::dsl
