#include "ir/nest/factors.h"

#include <algorithm>
#include <cmath>

namespace lanewise::ir {
namespace {

/// The range of an integer, or of a float that can only be one. It is unbounded for any other.
Interval whole_range(const Expr& e, int levels = 8) {
  const auto of = [&](size_t n) { return levels > 0 ? whole_range(e->args[n], levels - 1) : Interval{}; };
  const Interval known = is_float(e->dtype()) ? Interval{} : cast(DType::index, e)->range;
  Interval made;
  if (e->op == Op::Const && is_float(e->dtype()) && std::abs(e->value.real) <= 1024 &&
      e->value.real == std::trunc(e->value.real))
    made = {static_cast<int64_t>(e->value.real), static_cast<int64_t>(e->value.real)};
  if (e->op == Op::Cast && !is_storage_float(e->dtype())) made = of(0);
  if (e->op == Op::Select) made = hull(of(1), of(2));
  if (e->op == Op::Add || e->op == Op::Sub)
    made = of(0) + of(1) * (e->op == Op::Add ? Interval{1, 1} : Interval{-1, -1});
  if (e->op == Op::Shr && e->dtype() != u64) {
    const int64_t count = std::clamp<int64_t>(of(1).low, 0, 62);
    if (const Interval x = of(0); x.bounded()) made = hull({x.low >> count, x.high >> count}, Interval{0, 0});
  }
  // One that leaves the range of its type has wrapped.
  return made.bounded() && made.within(known.low, known.high) ? made : known;
}

/// An f32 as the storage float that it was widened from, also under a mask. Otherwise itself.
Expr as_stored(const Expr& e) {
  if (e->op != Op::Select || e->args[2] != zero(e->type)) return before_widening(e);
  const Expr inner = as_stored(e->args[1]);
  return select(e->args[0], inner, zero(inner->type));
}

std::optional<Factors> exact_pair(const Expr& a, const Expr& b) {
  if (a->dtype() == f64) return Factors{a, b};
  if (a->dtype() == i32) {
    const auto fits = [](const Expr& e) {
      return whole_range(e).within(lowest(i8).integer, highest(i8).integer);
    };
    const auto narrow = [](const Expr& e) { return cast(i8, before_widening(e)); };
    return fits(a) && fits(b) ? std::optional(Factors{narrow(a), narrow(b)}) : std::nullopt;
  }
  if (a->dtype() != f32) return std::nullopt;
  const Expr x = as_stored(a), y = as_stored(b);
  if (x->dtype() == y->dtype() && x->dtype() != f32) return Factors{x, y};
  for (const DType type : {f16, bf16}) {
    const auto holds = [&](const Expr& e) {
      const int64_t most = int64_t{1} << info_of(type).significand_bits;
      return e->dtype() == type || is_float8(e->dtype()) ||
             (e->dtype() == f32 && whole_range(e).within(-most, most));
    };
    if (holds(x) && holds(y)) return Factors{cast(type, x), cast(type, y)};
  }
  return std::nullopt;
}

void collect_leaves(const Expr& e, Exprs& leaves) {
  constexpr size_t most_leaves = 16;
  if (e->op != Op::Mul || leaves.size() > most_leaves || e->depth > 64) return leaves.push_back(e);
  for (const Expr& arg : e->args) collect_leaves(arg, leaves);
}

}  // namespace

Expr before_widening(const Expr& factor) {
  if (factor->op != Op::Cast) return factor;
  const DType from = factor->args[0]->dtype();
  return is_storage_float(from) || (is_integer(from) && is_integer(factor->dtype())) ? factor->args[0]
                                                                                     : factor;
}

Exprs leaves_of_product(const Expr& e) {
  Exprs leaves;
  collect_leaves(e, leaves);
  return leaves;
}

std::optional<Factors> exact_factors(const Expr& term, const std::function<bool(const Expr&)>& changes) {
  if (term->op == Op::Mul) {
    if (auto plain = exact_pair(term->args[0], term->args[1])) return plain;
  }
  if (term->dtype() != f32) return std::nullopt;
  Exprs changing;
  Expr scale = constant(f32, 1.0);
  for (const Expr& leaf : leaves_of_product(term)) {
    if (changes(leaf)) {
      changing.push_back(leaf);
    } else {
      scale = scale * leaf;
    }
  }
  const bool is_of_integers = changing.size() == 1 && changing[0]->op == Op::Cast &&
                              changing[0]->args[0]->op == Op::Mul && changing[0]->args[0]->dtype() == i32;
  if (is_of_integers) changing = Exprs(changing[0]->args[0]->args);
  std::optional<Factors> factors = changing.size() == 2 ? exact_pair(changing[0], changing[1]) : std::nullopt;
  if (factors) factors->scale = scale;
  return factors;
}

}  // namespace lanewise::ir
