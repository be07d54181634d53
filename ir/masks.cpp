#include "ir/masks.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

/// A deeper mask is left as it is, since its parts may be shared and these walks take it as a tree.
constexpr int deepest_logic = 8;

bool is_logical(const Expr& e, Op op) { return e->op == op && e->type == Type{bool_}; }

/// `left - right` as an index that cannot wrap, and that has the sign of the true difference.
Expr difference_of(const Expr& left, const Expr& right) {
  constexpr int64_t far = int64_t{1} << 56;
  if (is_float(left->dtype()) || left->dtype() == bool_ || left->dtype() == u64) return {};
  Exprs sides = {cast(DType::index, left), cast(DType::index, right)};
  // Data matters only as far as the other side reaches.
  for (size_t n = 0; n < 2 && !is_index(left); ++n) {
    const auto [low, high] =
        sides[n]->reads_memory && !sides[1 - n]->reads_memory ? bounds_in_sizes(sides[1 - n]) : Bounds{};
    if (low.defined() && high.defined()) sides[n] = minimum(maximum(sides[n], low - 1), high + 1);
  }
  const auto is_near = [](const Expr& side) { return side->range.within(-far, far); };
  return std::ranges::all_of(sides, is_near) ? sides[0] - sides[1] : Expr();
}

/// The same truth as comparisons of indices by `<`, joined by And and Or, as far as that is possible.
Expr normalised(const Expr& e, bool holds, int depth = 0) {
  if (depth < deepest_logic && is_logical(e, Op::Not)) return normalised(e->args[0], !holds, depth + 1);
  if (depth < deepest_logic && (is_logical(e, Op::And) || is_logical(e, Op::Or))) {
    const Expr a = normalised(e->args[0], holds, depth + 1), b = normalised(e->args[1], holds, depth + 1);
    return (e->op == Op::And) == holds ? a && b : a || b;
  }
  const bool prints = has_node(e, [](const Expr& part) { return part->op == Op::Print; });
  const Expr difference = is_comparison(e->op) && !prints ? difference_of(e->args[0], e->args[1]) : Expr();
  if (!difference.defined()) return holds ? e : !e;
  if (e->op == Op::Lt || e->op == Op::Le) {
    const int64_t limit = e->op == Op::Lt ? 0 : 1;
    return holds ? lt(difference, limit) : le(limit, difference);
  }
  return (e->op == Op::Eq) == holds ? le(difference, 0) && le(0, difference)
                                    : lt(difference, 0) || lt(0, difference);
}

/// The bounds of an index that is negative just where the comparison holds. None if it is anything else.
Bounds bounds_of_comparison(const Expr& e, const Varies& varies) {
  const bool compares = e->op == Op::Lt && is_index(e->args[0]) &&
                        !has_node(e, [](const Expr& part) { return part->op == Op::Print; });
  const Expr difference = compares ? difference_of(e->args[0], e->args[1]) : Expr();
  return difference.defined() ? bounds_with_fixed_loads(difference, varies) : Bounds{};
}

Expr throughout(const Expr& e, const Varies& varies, int depth) {
  if (e->op == Op::Const) return e;
  if (depth < 2 * deepest_logic && (is_logical(e, Op::And) || is_logical(e, Op::Or)))
    return binary(e->op, throughout(e->args[0], varies, depth + 1),
                  throughout(e->args[1], varies, depth + 1));
  const Expr high = bounds_of_comparison(e, varies).high;
  return high.defined() ? lt(high, 0) : boolean(false);
}

/// Where `index` is negative, if it rises or falls with `var` through sums and divisions by constants.
Trips where_negative(const Expr& index, const Expr& var) {
  if (!uses(index, var)) return {{}, select(lt(index, 0), var->var->extent, 0)};
  std::vector<Term> moving = Affine(index).terms;
  std::erase_if(moving, [&](const Term& term) { return !uses(term.atom, var); });
  if (moving.size() != 1) return {};
  const auto [atom, coefficient] = moving[0];
  const Expr rest = index - atom * coefficient;
  // The atom must stay below this if it counts upward, and otherwise reach it.
  const Expr limit = coefficient > 0 ? ceil_div(0 - rest, coefficient) : rest / -coefficient + 1;
  if (atom == var) return coefficient > 0 ? Trips{{}, limit} : Trips{limit, {}};
  const int64_t divisor = atom->op == Op::Div ? as_integer(atom->args[1]).value_or(0) : 0;
  if (divisor < 1 || !(limit->range * Interval{divisor, divisor}).bounded()) return {};
  const Expr excess = atom->args[0] - limit * divisor;
  return where_negative(coefficient > 0 ? excess : -1 - excess, var);
}

Trips trips_of(const Expr& e, const Expr& var, const Varies& varies, int depth) {
  const bool needs_both = is_logical(e, Op::And);
  if (depth < 2 * deepest_logic && (needs_both || is_logical(e, Op::Or))) {
    const Trips a = trips_of(e->args[0], var, varies, depth + 1),
                b = trips_of(e->args[1], var, varies, depth + 1);
    const auto join = [&](Op op, const Expr& x, const Expr& y) {
      return x.defined() && y.defined() ? binary(op, x, y) : !needs_both ? Expr() : x.defined() ? x : y;
    };
    return {join(needs_both ? Op::Max : Op::Min, a.first, b.first),
            join(needs_both ? Op::Min : Op::Max, a.end, b.end)};
  }
  const Expr low = bounds_of_comparison(e, varies).low;
  return low.defined() ? where_negative(low, var) : Trips{};
}

void separate(const Expr& condition, Exprs& conditions) {
  if (condition->op == Op::Lt && is_index(condition->args[0])) {
    const Expr slack = condition->args[1] - condition->args[0];
    for (const auto& [atom, coefficient] : Affine(slack).terms) {
      if (atom->op != Op::Min || coefficient != 1 || std::ssize(conditions) > deepest_logic ||
          !slack->range.bounded() || !atom->args[0]->range.bounded() || !atom->args[1]->range.bounded())
        continue;
      for (const Expr& limit : atom->args) separate(lt(atom - slack, limit), conditions);
      return;
    }
  }
  if (!is_true(condition)) conditions.push_back(condition);
}

}  // namespace

Expr all_of(const Exprs& conditions) {
  Expr all = boolean(true);
  for (const Expr& condition : conditions) all = all && condition;
  return all;
}

Exprs separate_conditions(const Expr& mask) {
  Exprs conditions;
  for (const Expr& condition : conjuncts(mask)) separate(condition, conditions);
  return conditions;
}

Expr holds_throughout(const Expr& mask, const Varies& varies) {
  return throughout(normalised(mask, true), varies, 0);
}

Trips where_may_hold(const Expr& mask, const Expr& var, const Varies& varies) {
  return trips_of(normalised(mask, true), var, [&](const Expr& e) { return e != var && varies(e); }, 0);
}

}  // namespace lanewise::ir
