#include <algorithm>
#include <cmath>
#include <numbers>

#include "codegen/lower/passes.h"
#include "ir/approximate.h"
#include "ir/plan/cooperation.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using IsScore = std::function<bool(const Expr&)>;

/// score * scale
struct Scaled {
  Expr score;
  double scale = 1;
};

std::optional<Scaled> as_scaled(const Expr& e, const IsScore& is_score) {
  if (is_score(e)) return Scaled{e};
  if (e->op != Op::Mul && e->op != Op::Div) return std::nullopt;
  const size_t side = e->op == Op::Mul && e->args[0]->op == Op::Const ? 0 : 1;
  const Expr& rest = e->args[1 - side];
  // Inner steps have been merged already. One that enlarges may overflow, which the whole must then do too.
  const bool is_merged =
      rest->op == Op::Mul && rest->args[1]->op == Op::Const && std::abs(rest->args[1]->value.real) <= 1;
  const Scaled inner = is_merged ? Scaled{rest->args[0], rest->args[1]->value.real} : Scaled{rest};
  if (e->args[side]->op != Op::Const || !is_score(inner.score)) return std::nullopt;
  const double number = e->args[side]->value.real,
               scale = e->op == Op::Mul ? inner.scale * number : inner.scale / number;
  constexpr double farthest_from_one = 32;  // in powers of two
  return std::abs(std::log2(std::abs(scale))) < farthest_from_one ? std::optional(Scaled{inner.score, scale})
                                                                  : std::nullopt;
}

/// Under a running maximum, which is taken of the very same values.
Expr with_one_scale(const Expr& e, const IsScore& is_score) {
  if (const std::optional<Scaled> scaled = as_scaled(e, is_score))
    return scaled->score * constant(f32, scaled->scale);
  for (size_t side = 0; side < 2 && e->op == Op::Add; ++side) {
    const std::optional<Scaled> scaled = as_scaled(e->args[side], is_score);
    if (scaled && std::abs(scaled->scale) < 1)
      return fma(scaled->score, constant(f32, scaled->scale), e->args[1 - side]);
  }
  return e;
}

/// A soft cap, cap * tanh(score * scale), within 2^-22 of the cap. A weight feels only that absolute error.
Expr with_short_cap(const Expr& e, const IsScore& is_score) {
  constexpr double largest_cap = 128;
  for (size_t side = 0; side < 2 && e->op == Op::Mul; ++side) {
    const Expr &cap = e->args[side], &tanh = e->args[1 - side];
    if (cap->op != Op::Const || !(std::abs(cap->value.real) <= largest_cap) || tanh->op != Op::Tanh ||
        is_approximate(tanh) || !has_node(tanh, is_score))
      continue;
    const Scaled argument = as_scaled(tanh->args[0], is_score).value_or(Scaled{tanh->args[0]});
    const Expr one = constant(f32, 1.0),
               growth =
                   approximate_exp2(argument.score * constant(f32, argument.scale * 2 * std::numbers::log2e));
    return fma(approximate_divide(one, growth + one), constant(f32, -2 * cap->value.real), cap);
  }
  return e;
}

/// Whether the stage multiplies by online weights that are rounded to 16 bits, and that rise no faster than
/// exp.
bool has_coarse_weights(const Stage& root) {
  const auto is_weight = [](const Expr& e) {
    const bool is_scaled =
        e->op == Op::Exp2 && e->args[0]->op == Op::Mul && e->args[0]->args[1]->op == Op::Const;
    return is_scaled && std::abs(e->args[0]->args[1]->value.real) < 2;
  };
  return is_tensorized(root) && has_node(root.terms[0], [&](const Expr& e) {
           return is_storage_float(e->dtype()) && has_node(e, is_weight);
         });
}

/// As a square, since the hardware's exp2 would flush a subnormal weight.
Expr with_short_exp(const Expr& e, const IsScore& is_score) {
  if (e->op != Op::Exp || e->dtype() != f32 || !has_node(e, is_score)) return e;
  const Expr root = approximate_exp2(e->args[0] * constant(f32, std::numbers::log2e / 2));
  return root * root;
}

}  // namespace

Plan shorten_score_functions(Plan plan) {
  const PlanIndex index(plan);
  for (const Stage& root : plan.stages) {
    if (root.attachment) continue;
    const bool is_online = std::ranges::any_of(root.companions, &Companion::is_running);
    const bool is_coarse = has_coarse_weights(root);
    for (const Stage* member : stages_in_launch(index, root)) {
      const IsScore is_score = [&](const Expr& e) {
        const Stage* scores = e->op == Op::Load                           ? index.producer(e->buffer)
                              : std::ranges::count(member->totals, e) > 0 ? member
                                                                          : nullptr;
        return e->dtype() == f32 && scores != nullptr && scores->attachment && is_tensorized(*scores);
      };
      Stage& stage = plan.stages[member - plan.stages.data()];
      Rewriter scale([&](const Expr& e) {
        return e->dtype() == f32 && is_coarse ? with_short_cap(with_one_scale(e, is_score), is_score)
                                              : with_one_scale(e, is_score);
      });
      if (is_online) stage = map_expressions(stage, [&](const Expr& e) { return scale(e); });
      // Only weights that are rounded to 16 bits next.
      Rewriter exp([&](const Expr& e) { return with_short_exp(e, is_score); });
      Rewriter narrowed(
          [&](const Expr& e) { return e->op == Op::Cast && is_storage_float(e->dtype()) ? exp(e) : e; });
      if (member != &root || !is_tensorized(root)) continue;
      stage.terms[0] = narrowed(stage.terms[0]);
      for (Companion& companion : stage.companions) companion.terms[0] = narrowed(companion.terms[0]);
    }
  }
  return plan;
}

}  // namespace lanewise::codegen
