#include <algorithm>
#include <limits>

#include "codegen/lower/passes.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr int64_t narrow_limit = std::numeric_limits<int32_t>::max();

/// At least as large as both, where no atom is negative.
Expr envelope(const Expr& a, const Expr& b) {
  const Affine left(a);
  Affine result = left;
  for (const auto& [atom, coefficient] : Affine(b).terms)
    result.add(atom, std::max<int64_t>(coefficient - left.coefficient_of(atom), 0));
  result.constant = std::max(left.constant, constant_term(b));
  return result.expr();
}

class Magnitudes {
 public:
  bool too_large = false;

  Expr of(const Expr& e) {
    if (too_large) return 0;
    if (const auto found = known_.find(e); found != known_.end()) return found->second;
    const int64_t by_range = std::max(-e->range.low, e->range.high);
    constexpr int64_t small = 1 << 16;
    Expr bound = e->op != Op::Affine && by_range <= small ? Expr(by_range) : by_structure(e, by_range);
    too_large |= bound->range.low > narrow_limit;
    return known_[e] = too_large ? Expr(0) : bound;
  }

 private:
  Expr by_structure(const Expr& e, int64_t by_range) {
    const Exprs& args = e->args;
    switch (e->op) {
      case Op::Var:
        return is_size(e) ? e : envelope(of(e->var->extent), std::max<int64_t>(-e->range.low, 0));
      case Op::Affine: {
        Expr sum = std::min(std::abs(e->value.integer), narrow_limit + 1);
        for (const auto& [atom, coefficient] : Affine(e).terms) {
          too_large |= std::abs(coefficient) > narrow_limit || sum->range.low > narrow_limit;
          if (!too_large) sum = sum + of(atom) * std::abs(coefficient);
        }
        return sum;
      }
      case Op::Mul:
        return of(args[0]) * of(args[1]);
      case Op::Div:
        return only_of_sizes(args[1]) ? of(args[0]) / maximum(args[1], 1) + 1 : of(args[0]);
      case Op::Mod:
        return of(args[1]);
      case Op::Min:
      case Op::Max:
        if (const auto [low, high] = has_node(e, [](const Expr& part) { return part->op == Op::Cast; })
                                         ? bounds_in_sizes(e)
                                         : Bounds{};
            low.defined() && high.defined())
          return envelope(of(low), of(high));
        return envelope(of(args[0]), of(args[1]));
      case Op::Select:
        return envelope(of(args[1]), of(args[2]));
      case Op::And:
      case Op::Or:
      case Op::Xor:
        return envelope(of(args[0]), of(args[1])) * 2;
      default:
        return std::min(by_range, narrow_limit + 1);
    }
  }

  Substitution known_;
};

}  // namespace

std::optional<Expr> index_magnitude(const Stmt& body) {
  Magnitudes magnitudes;
  Expr largest = 0;
  ExprSet seen;
  for_each_node(body, [&](const Expr& e) {
    // Data that fits, and a clamp of it, matter only once they are added to something.
    const bool only_passes_on = e->op == Op::Cast || e->op == Op::Min || e->op == Op::Max;
    const bool fits = e->op != Op::Cast || e->range.within(-narrow_limit - 1, narrow_limit);
    if (!is_index(e) || (only_passes_on && fits)) return;
    // A stride may be anything.
    magnitudes.too_large |= e->op == Op::Var && is_size(e) && e->range.high > narrow_limit;
    const Expr bound = magnitudes.of(e);
    if (seen.insert(bound).second) largest = envelope(largest, bound);
  });
  return magnitudes.too_large || largest->range.low > narrow_limit ? std::nullopt : std::optional(largest);
}

}  // namespace lanewise::codegen
