#include "ir/nest/contraction.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "ir/nest/serial.h"
#include "ir/printer.h"
#include "ir/reducer_structure.h"

namespace lanewise::ir {
namespace {

constexpr int64_t longest_side = 4096;

void check_reduction(const Stage& stage, LoopId at) {
  if (ordered_axis(stage))
    throw Refusal(fmt::format("{} is a recurrence, which cannot be tensorized", stage.name), at);
  if (stage.reducer && is_sum(*stage.reducer)) return;
  throw Refusal(fmt::format("matrix instructions compute sums of products, and {} {}", stage.name,
                            !stage.reducer           ? "has no reduction"
                            : stage.terms.size() > 1 ? "reduces several values together"
                                                     : "reduces by " + stage.reducer->name),
                at);
}

/// Where the innermost loops begin that can be shared out among threads.
size_t first_free_loop(const NestBuilder& builder, const Stage& stage, std::span<const LoopInstance> loops) {
  const auto is_free = [&](const LoopInstance& loop) {
    return loop.planned.kind != LoopKind::bound && loop.is_bounded &&
           as_integer(loop.var->var->extent).value_or(0) > 0 &&
           builder.plan.attached_at(loop.planned.id).empty() &&
           !(stage.write_cache && stage.write_cache->at == loop.planned.id);
  };
  return loops.rend() - std::find_if_not(loops.rbegin(), loops.rend(), is_free);
}

}  // namespace

size_t claim_waves(NestBuilder& builder, const Stage& stage, std::span<const LoopInstance> loops) {
  const auto tensorized =
      std::ranges::find(loops, LoopKind::tensorized, [](const auto& loop) { return loop.planned.kind; });
  const bool multiplies = tensorized != loops.end();
  const size_t box = multiplies ? tensorized - loops.begin() : first_free_loop(builder, stage, loops);
  const std::string& name = multiplies ? tensorized->planned.name : stage.name;
  const std::string_view why =
      multiplies ? "is tensorized" : "shares a register tile with a tensorized stage";
  if (multiplies) check_reduction(stage, tensorized->planned.id);
  if (ordered_axis(stage))
    throw Refusal(fmt::format("{} {}, so it cannot be a recurrence; use scope=shared", name, why));
  for (size_t n = 0; n < loops.size(); ++n) {
    const PlannedLoop& loop = loops[n].planned;
    const auto refuse = [&](std::string_view reason) {
      throw Refusal(fmt::format("{} {}, so {} {}{}", name, why, loop.name, reason,
                                multiplies ? "" : ", or use scope=shared"),
                    loop.id);
    };
    if (n >= box && !builder.plan.attached_at(loop.id).empty())
      refuse("can have nothing attached in it; attach further out");
    if (n > box && loop.kind == LoopKind::tensorized) refuse("already is too");
    if (n < box && loop.kind == LoopKind::vectorized) refuse("cannot be vectorized around it");
    if (loop.kind != LoopKind::bound) continue;
    if (n > box) refuse("cannot be bound inside it; move it outside");
    if (loop.axis == lane || loop.axis == thread_x)
      refuse(fmt::format("cannot be bound to {}: the lanes of a wave work together; bind it to warp",
                         name_of(loop.axis)));
    if (is_reduction(loop)) refuse("cannot reduce across threads; use rfactor");
  }
  builder.nest.bound.push_back({loop_variable(name, builder.wave_size), lane});
  if (builder.scope_of(stage) == Scope::warpgroup)
    builder.nest.bound.push_back({loop_variable(name, waves_per_warpgroup), warp});
  return box;
}

Contraction::Contraction(const Stage& stage, std::span<const LoopInstance> loops, Scope scope,
                         const Expr& term, const MaskOf& mask_of, const Exprs& place)
    : stage_(stage), loops_(loops), mma_{.scope = scope} {
  const Expr counts = mask_of(term);
  Exprs plain = {term, counts};
  if (!is_empty(extract_statements(plain, boolean(true))))
    refuse("its terms hold a reduction or a print; give that a stage of its own");
  add_products(term);
  sort_loops(place);
  mask_operands(counts, mask_of, sum_type_of(mma_.a[0]->dtype()));
  if (scale_.defined()) guard_scale(counts);
}

/// Each that is not zero there by itself, since zero times infinity is not zero. What differs between the
/// rows can only be done to the first, and is left to lowering for the second; and the other way round.
void Contraction::mask_operands(const Expr& counts, const MaskOf& mask_of, DType type) {
  for (const Expr& condition : conjuncts(substitute(counts, joined_))) {
    if (uses(condition, mma_.m) && uses(condition, mma_.n)) {
      refuse(fmt::format("a term counts only where {}, which differs between both the rows and the columns",
                         to_string(condition)));
    }
    if (uses_any(condition, coordinates())) mma_.mask = mma_.mask && condition;
  }
  for (const auto& [operands, other_side] : {std::pair(&mma_.a, mma_.n), {&mma_.b, mma_.m}}) {
    for (Expr& operand : *operands) {
      Expr mask = boolean(true);
      for (const Expr& condition : is_true(counts) ? Exprs{} : conjuncts(mask_of(cast(type, operand)))) {
        if (!uses(substitute(condition, joined_), other_side)) mask = mask && condition;
      }
      operand = substitute(select(mask, operand, zero(operand->type)), joined_);
    }
  }
}

void Contraction::refuse(const std::string& reason) const {
  throw Refusal(fmt::format("{} is not a product of matrices under {}: {}", stage_.name,
                            loops_[0].planned.name, reason),
                loops_[0].planned.id);
}

void Contraction::add_products(const Expr& term) {
  const Exprs depth = depth_variables();
  if (const auto factors = exact_factors(term, [&](const Expr& factor) { return uses_any(factor, depth); })) {
    mma_.a = {factors->a};
    mma_.b = {factors->b};
    scale_ = factors->scale;
    return;
  }
  if (term->op != Op::Mul || (term->dtype() != f32 && term->dtype() != i32)) {
    refuse(fmt::format("its term {} is not a product in f32, f64 or i32{}", to_string(term),
                       is_integer(term->dtype()) ? "; cast both factors to i32" : ""));
  }
  mma_.a.push_back(before_widening(term->args[0]));
  mma_.b.push_back(before_widening(term->args[1]));
  if (term->dtype() == i32) {
    const Expr& wide = term->args[mma_.a[0]->dtype() == i8 ? 1 : 0];
    refuse(fmt::format("its factor {} is {}, and integer factors must be i8", to_string(wide),
                       name_of(before_widening(wide)->dtype())));
  }
  const DType type = mma_.a.back()->dtype(), other = mma_.b.back()->dtype();
  // Weights that were left in f32 are multiplied as three pieces. A tensor could as well be cast beforehand.
  for (const auto& [wide, narrow] : {std::pair(&mma_.a, &mma_.b), {&mma_.b, &mma_.a}}) {
    if (wide->back()->dtype() != f32 || narrow->back()->dtype() != bf16 ||
        !is_distributed(wide->back()->buffer))
      continue;
    *wide = split_in_three(Expr(wide->back()));
    std::ranges::reverse(*wide);
    narrow->resize(wide->size(), Expr(narrow->back()));
    return;
  }
  if (type != other)
    refuse(fmt::format("one factor is {} and the other {}; cast one of them", name_of(type), name_of(other)));
  mma_.may_round = stage_.precision != Precision::exact;
  if (!stage_.pieces) return;
  const Exprs a = pieces_of(term->args[0]), b = pieces_of(term->args[1]);
  // Smallest first. The three that are left out come to less than 2^-23 of the product.
  mma_.a = {a[2], a[0], a[1], a[1], a[0], a[0]};
  mma_.b = {b[0], b[2], b[1], b[0], b[1], b[0]};
}

Exprs Contraction::pieces_of(const Expr& factor) const {
  const auto stored = stage_.pieces->find(factor->buffer);
  if (stored == stage_.pieces->end()) return split_in_three(factor);
  Exprs pieces;
  for (const Buffer& piece : stored->second)
    pieces.push_back(load(piece, {factor->indices().begin(), factor->indices().end()}));
  return pieces;
}

Expr is_finite(const Expr& x) {
  return lt(unary(Op::Abs, x), constant(f32, std::numeric_limits<double>::infinity()));
}

Exprs split_in_three(const Expr& x) {
  constexpr double largest_bf16 = 0x1.fep127;
  const Expr limit = select(is_finite(x), constant(f32, largest_bf16), constant(f32, 1.0));
  const Expr high = cast(bf16, binary(Op::FMax, binary(Op::FMin, x, limit), unary(Op::Neg, limit)));
  const Expr rest = x - cast(f32, high), middle = cast(bf16, select(is_finite(x), rest, zero(x->type)));
  return {high, middle, cast(bf16, rest - cast(f32, middle))};
}

Exprs Contraction::depth_variables() const {
  Exprs vars;
  for (const LoopInstance& loop : loops_) {
    if (is_reduction(loop.planned)) vars.push_back(loop.var);
  }
  return vars;
}

/// A scale may be anything where no term counts. That shows in the first one, if a mask only ends the terms.
void Contraction::guard_scale(const Expr& counts) {
  for (const Expr& condition : conjuncts(substitute(counts, joined_))) {
    const bool compares = condition->op == Op::Lt && is_index(condition->args[0]);
    const Expr excess = compares ? condition->args[0] - condition->args[1] : Expr();
    if (uses(condition, mma_.k) && (!compares || uses(excess - mma_.k, mma_.k)))
      refuse(fmt::format("its terms have the scale {}, and count only where {}", brief(scale_),
                         brief(condition)));
    has_terms_ = has_terms_ && substitute(condition, {{mma_.k, 0}});
  }
}

void Contraction::sort_loops(const Exprs& place) {
  Exprs rows, columns, depth;
  bool has_depth = false;
  for (const LoopInstance& loop : loops_) {
    const Expr& extent = loop.var->var->extent;
    const bool reduces = is_reduction(loop.planned);
    has_depth |= reduces;
    if (extent == Expr(0))
      refuse(fmt::format("{} has no iterations; split it, and use the inner part", loop.planned.name));
    if (extent == Expr(1)) continue;
    const bool in_a = uses(mma_.a[0], loop.var), in_b = uses(mma_.b[0], loop.var);
    if (!reduces && in_a && in_b)
      refuse(fmt::format("both factors change with {}; move it outside", loop.planned.name));
    (reduces ? depth : in_b ? columns : rows).push_back(loop.var);
  }
  if (!has_depth) refuse("none of those loops is a reduction; move one inside");
  if (!place.empty() && uses_any(place.back(), rows) && !uses_any(place.back(), columns)) {
    std::swap(rows, columns);
    std::swap(mma_.a, mma_.b);
  }
  mma_.m = join(rows, "m");
  mma_.n = join(columns, "n");
  mma_.k = join(depth, "k");
}

/// One variable for several loops, the last one fastest.
Expr Contraction::join(const Exprs& vars, const char* name) {
  std::vector<std::string> names;
  int64_t extent = 1;
  for (const Expr& var : vars) {
    names.push_back(var->var->name);
    extent *= std::min(var->range.high + 1, longest_side + 1);
    if (extent > longest_side)
      refuse(fmt::format("with {}, a side is longer than {}; split it, and use the inner part", names.back(),
                         longest_side));
  }
  const Expr whole = loop_variable(names.empty() ? name : fmt::to_string(fmt::join(names, "_")), extent);
  Expr rest = whole, number = 0;
  for (const Expr& var : vars) number = number * var->var->extent + var;
  parted_[whole] = number;
  for (auto var = vars.rbegin(); var != vars.rend(); ++var) {
    joined_[*var] = rest % (*var)->var->extent;
    rest = rest / (*var)->var->extent;
  }
  return whole;
}

Expr Contraction::in_loops(const Expr& e) const { return substitute(e, parted_); }

Stmt Contraction::multiply(const Expr& accumulator, bool is_whole) const {
  Mma mma = mma_;
  mma.starts_from_zero = (is_whole || scale_.defined()) && is_true(mma.mask) && !has_pieces_on_one_side(mma);
  mma.accumulator = accumulator;
  if (!scale_.defined()) return make(std::move(mma));
  const Expr nothing = zero({sum_type_of(mma.a[0]->dtype())});
  const Buffer& totals = accumulator->buffer;
  mma.accumulator =
      registers_like({nothing}, totals->tensor + "_unscaled", coordinates(), totals->tensor, mma.scope)[0];
  const Expr sum = fma(cast(f32, mma.accumulator), scale_, accumulator);
  return block({spread(assign({mma.accumulator}, {nothing})), make(mma),
                spread(assign({accumulator}, {sum}, has_terms_))});
}

Stmt Contraction::spread(const Stmt& stores) const {
  Stmts loops;
  for (const Stmt& s : statements(substitute(stores, joined_))) {
    if (as<Store>(s) == nullptr)
      refuse("what follows its sum holds a reduction or a print; give that a stage of its own");
    loops.push_back(make(TileLoop{coordinates(), {}, s, mma_.scope}));
  }
  return block(loops);
}

}  // namespace lanewise::ir
