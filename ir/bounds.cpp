#include "ir/bounds.h"

#include <algorithm>
#include <numeric>

#include "ir/affine.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

bool is_beyond_a_call(const Expr& e) {
  if (e->op == Op::Var) return !is_size(e);
  if (e->op == Op::Load) return true;
  const bool is_exact = is_index(e) || e->dtype() == i64 || e->dtype() == bool_;
  return !is_exact || e->op == Op::Shl || e->op == Op::Shr || e->op == Op::Pow || e->op == Op::Popcount ||
         e->op == Op::Clz || e->op == Op::Print;
}

/// Says of any node whether it varies by itself, whatever its operands do.
using NodeVaries = std::function<bool(const Expr&)>;

NodeVaries only_variables(const Varies& varies) {
  return [&varies](const Expr& e) { return e->op == Op::Load || (e->op == Op::Var && varies(e)); };
}

NodeVaries variables_and_loads(const Varies& varies) {
  return [&varies](const Expr& e) { return (e->op == Op::Load || e->op == Op::Var) && varies(e); };
}

/// Works out a fact for each node of a graph once.
template <class Fact>
class Analysis {
 public:
  using Rule = Fact (*)(const Expr&, Analysis&);
  Analysis(NodeVaries varies, Rule rule) : varies_(std::move(varies)), rule_(rule) {}

  Fact operator()(const Expr& e) {
    if (const auto found = facts_.find(e); found != facts_.end()) return found->second;
    Fact fact = rule_(e, *this);
    return facts_[e] = std::move(fact);
  }

  bool fixed(const Expr& e) {
    if (e->op == Op::Reduce || varies_(e)) return false;
    if (e->args.empty()) return true;
    if (const auto found = fixed_.find(e); found != fixed_.end()) return found->second;
    const bool result = std::ranges::all_of(e->args, [this](const Expr& arg) { return fixed(arg); });
    return fixed_[e] = result;
  }

 private:
  NodeVaries varies_;
  Rule rule_;
  std::unordered_map<Expr, Fact> facts_;
  std::unordered_map<Expr, bool> fixed_;
};

Expr both(Op op, const Expr& a, const Expr& b) {
  if (!a.defined() || !b.defined()) return {};
  // Two constants would fold by wrapping, into a bound that does not hold.
  const bool wraps = a->op == Op::Const && b->op == Op::Const &&
                     ((op == Op::Mul && !(a->range * b->range).bounded()) ||
                      (op == Op::Add && !(a->range + b->range).bounded()));
  return wraps ? Expr() : binary(op, a, b);
}

Expr either(Op op, const Expr& a, const Expr& b) {
  return !a.defined() ? b : !b.defined() ? a : binary(op, a, b);
}

Bounds structural_bounds(const Expr& e, Analysis<Bounds>& of) {
  const Exprs& args = e->args;
  switch (e->op) {
    case Op::Var:
      return {{}, both(Op::Sub, e->var->extent, 1)};
    case Op::Affine: {
      Bounds sum = {e->value.integer, e->value.integer};
      for (const auto& [atom, coefficient] : Affine(e).terms) {
        Bounds part = of(atom);
        if (coefficient < 0) std::swap(part.low, part.high);
        sum = {both(Op::Add, sum.low, both(Op::Mul, part.low, coefficient)),
               both(Op::Add, sum.high, both(Op::Mul, part.high, coefficient))};
      }
      return sum;
    }
    case Op::Mul:
      if (args[0]->range.low < 0 || args[1]->range.low < 0) return {};
      return {{}, both(Op::Mul, of(args[0]).high, of(args[1]).high)};
    case Op::Div:
      if (args[1]->range.low < 0 || !of.fixed(args[1])) return {};
      return {both(Op::Div, of(args[0]).low, args[1]), both(Op::Div, of(args[0]).high, args[1])};
    case Op::Mod:
      if (args[1]->op == Op::Const || args[1]->range.low < 0) return {};
      return {0, both(Op::Max, both(Op::Sub, of(args[1]).high, 1), 0)};
    case Op::Min:
      return {both(Op::Min, of(args[0]).low, of(args[1]).low),
              either(Op::Min, of(args[0]).high, of(args[1]).high)};
    case Op::Max:
      return {either(Op::Max, of(args[0]).low, of(args[1]).low),
              both(Op::Max, of(args[0]).high, of(args[1]).high)};
    case Op::Select:
      return {both(Op::Min, of(args[1]).low, of(args[2]).low),
              both(Op::Max, of(args[1]).high, of(args[2]).high)};
    default:
      return {};
  }
}

Bounds bounds_rule(const Expr& e, Analysis<Bounds>& of) {
  if (of.fixed(e)) return {e, e};
  Bounds bounds = structural_bounds(e, of);
  // A range as wide as its type says nothing worth having.
  constexpr int64_t largest_useful = int64_t{1} << 30;
  if (!bounds.low.defined() && e->range.low > -largest_useful) bounds.low = e->range.low;
  if (!bounds.high.defined() && e->range.high < largest_useful) bounds.high = e->range.high;
  return bounds;
}

using MaybeWindow = std::optional<Window>;

MaybeWindow structural_window(const Expr& e, Analysis<MaybeWindow>& of) {
  const Exprs& args = e->args;
  switch (e->op) {
    case Op::Affine: {
      Window sum = {e->value.integer};
      for (const auto& [atom, coefficient] : Affine(e).terms) {
        const MaybeWindow part = of(atom);
        if (!part || part->extent - 1 > limits::extent / std::abs(coefficient)) return std::nullopt;
        sum.base = sum.base + (part->base + (coefficient < 0 ? part->extent - 1 : 0)) * coefficient;
        sum.extent += (part->extent - 1) * std::abs(coefficient);
      }
      return sum;
    }
    case Op::Div: {
      const MaybeWindow dividend = of(args[0]);
      if (!dividend || !of.fixed(args[1]) || args[1]->range.low < 0) return std::nullopt;
      const int64_t divisor = std::max<int64_t>(args[1]->range.low, 1);
      const Congruence base = dividend->base->congruence;
      const int64_t step = args[1]->op == Op::Const ? std::gcd(base.modulus, divisor) : 1;
      const int64_t largest_remainder = divisor - step + floor_mod(base.remainder, step);
      return Window{dividend->base / args[1], (largest_remainder + dividend->extent - 1) / divisor + 1};
    }
    case Op::Min:
    case Op::Max: {
      const MaybeWindow a = of(args[0]), b = of(args[1]);
      if (!a || !b) return std::nullopt;
      return Window{binary(e->op, a->base, b->base), std::max(a->extent, b->extent)};
    }
    case Op::Select:
    case Op::Table:
      return std::accumulate(
          args.begin() + 2, args.end(), of(args[1]),
          [&](const MaybeWindow& so_far, const Expr& choice) { return hull(so_far, of(choice)); });
    default:
      return std::nullopt;
  }
}

MaybeWindow window_rule(const Expr& e, Analysis<MaybeWindow>& of) {
  if (of.fixed(e)) return Window{e};
  MaybeWindow window = structural_window(e, of);
  if (!e->range.within(-limits::extent, limits::extent)) return window;
  const int64_t extent = e->range.high - e->range.low + 1;
  return window && window->extent <= extent ? window : Window{e->range.low, extent};
}

}  // namespace

bool is_size(const Expr& var) { return is_index(var) && !var->var->extent.defined(); }

bool depends_on(const Expr& e, const Varies& varies) {
  return !Analysis<Bounds>(only_variables(varies), bounds_rule).fixed(e);
}

bool only_of_sizes(const Expr& e) { return Analysis<Bounds>(is_beyond_a_call, bounds_rule).fixed(e); }

Bounds bounds_of(const Expr& index, const Varies& varies) {
  return Analysis<Bounds>(only_variables(varies), bounds_rule)(index);
}

Bounds bounds_with_fixed_loads(const Expr& index, const Varies& varies) {
  return Analysis<Bounds>(variables_and_loads(varies), bounds_rule)(index);
}

Bounds bounds_in_sizes(const Expr& index) { return Analysis<Bounds>(is_beyond_a_call, bounds_rule)(index); }

std::optional<Expr> largest_extent(const Expr& extent) {
  if (only_of_sizes(extent)) return extent;
  const Expr high = bounds_in_sizes(extent).high;
  return high.defined() ? std::optional(maximum(high, 0)) : std::nullopt;
}

Expr extent_limit(const Expr& extent) {
  return largest_extent(extent).value_or(std::min(extent->range.high, limits::extent));
}

bool has_too_many_elements(std::span<const Expr> shape) {
  Interval elements = {1, 1};
  for (const Expr& extent : shape) elements = elements * Interval{1, std::max<int64_t>(extent->range.low, 1)};
  return elements.high > limits::extent;
}

std::optional<Window> window_of(const Expr& index, const Varies& varies) {
  return Analysis<MaybeWindow>(variables_and_loads(varies), window_rule)(index);
}

bool reads_varying_data(const Expr& index, const Varies& varies) {
  if (!index->reads_memory) return false;
  Analysis<Bounds> analysis(variables_and_loads(varies), bounds_rule);
  return !std::ranges::all_of(loads_in(index), [&](const Expr& read) { return analysis.fixed(read); });
}

Interval distance(const Expr& from, const Expr& to) {
  const Interval plain = (to - from)->range;
  const auto is_clamp = [](const Expr& e) { return e->op == Op::Min || e->op == Op::Max; };
  const Expr& clamp = is_clamp(from) && (from->depth >= to->depth || !is_clamp(to)) ? from : to;
  if (!is_clamp(clamp) || plain.low == plain.high) return plain;
  const Expr& limit = clamp->args[only_of_sizes(clamp->args[0]) ? 0 : 1];
  // What is clamped, or the index itself if the clamp could not change it.
  const auto inside = [&](const Expr& e) {
    if (e->op == clamp->op && std::ranges::count(e->args, limit) > 0)
      return e->args[e->args[0] == limit ? 1 : 0];
    return binary(clamp->op, e, limit) == e ? e : Expr();
  };
  const Expr a = inside(from), b = inside(to);
  if (!a.defined() || !b.defined()) return plain;
  const Interval unclamped = hull(distance(a, b), Interval{0, 0});
  return {std::max(plain.low, unclamped.low), std::min(plain.high, unclamped.high)};
}

std::optional<Window> hull(const std::optional<Window>& a, const std::optional<Window>& b) {
  if (!a || !b) return std::nullopt;
  const Interval shift = distance(a->base, b->base);
  if (!shift.within(-limits::extent, limits::extent)) return std::nullopt;
  const int64_t low = std::min<int64_t>(shift.low, 0);
  return Window{a->base + low, std::max(a->extent, shift.high + b->extent) - low};
}

Expr in_bounds(const Buffer& buffer, std::span<const Expr> indices) {
  Expr inside = boolean(true);
  for (size_t d = 0; d < indices.size(); ++d)
    inside = inside && le(0, indices[d]) && lt(indices[d], buffer->shape[d]);
  return inside;
}

}  // namespace lanewise::ir
