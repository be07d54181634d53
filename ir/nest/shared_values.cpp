#include "ir/nest/shared_values.h"

#include "ir/bounds.h"
#include "ir/masks.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::ir {

/// True if the values are those constants wherever `guard` is false, because they only read masked tiles or
/// past
/// the ends of tensors.
bool SharedValues::is_constant_outside(const Expr& guard, const Exprs& values, const Exprs& constants) const {
  Rewriter outside([&](const Expr& e) {
    if (e->op != Op::Load) return e;
    if (const auto kept = kept_under_.find(e); kept != kept_under_.end())
      return std::ranges::count(kept->second.guards, guard) > 0 ? kept->second.elsewhere : e;
    const Stage* producer = code_.builder.plan.producer(e->buffer);
    if (e->buffer->space != Space::global ||
        (producer != nullptr && (producer->attachment || producer == &code_.stage)))
      return e;
    return std::ranges::count(conjuncts(in_bounds(e->buffer, e->indices())), guard) > 0 ? zero(e->type) : e;
  });
  for (size_t n = 0; n < values.size(); ++n) {
    if (outside(values[n]) != constants[n]) return false;
  }
  return true;
}

Expr SharedValues::where_terms_count(const Member& member, const Exprs& terms) const {
  Exprs guards = member.guards;
  std::erase_if(
      guards, [&](const Expr& guard) { return is_constant_outside(guard, terms, member.reducer->identity); });
  return all_of(guards);
}

/// The variables of the loops that threads share out and that `e` changes with, the reduction's last.
Exprs SharedValues::coordinates_in(const Expr& e) const {
  Exprs vars = code_.shared_loops(false, code_.all_loops());
  std::ranges::copy(code_.shared_loops(true, code_.all_loops()), std::back_inserter(vars));
  std::erase_if(vars, [&](const Expr& var) { return !uses(substitute(e, totals_), var); });
  return vars;
}

/// Gives `value` a tile that holds `elsewhere` where the owner's terms do not count. The members that count
/// no more terms than the owner then read that tile.
void SharedValues::keep(const Member& owner, const std::string& name, const Expr& value,
                        const Expr& elsewhere, Stmts& code) {
  const Expr counts = all_of(owner.guards);
  // The weight of a masked score is zero by itself.
  Substitution at_identity;
  for (const Member& maximum : members_) {
    if (maximum.is_running()) at_identity[maximum.totals[0]] = zero(maximum.totals[0]->type);
  }
  Exprs guards = owner.guards;
  std::erase_if(guards, [&](const Expr& guard) {
    return is_constant_outside(guard, {substitute(value, at_identity)}, {elsewhere});
  });
  Exprs masked = {substitute(select(all_of(guards), value, elsewhere), totals_)};
  const Exprs coordinates = coordinates_in(value);
  if (coordinates_in(select(counts, value, elsewhere)) != coordinates ||
      !is_empty(extract_statements(masked, boolean(true))))
    return;
  const Expr tile =
      registers_like(masked, owner.name + "_" + name, coordinates, owner.name, layout_.scope)[0];
  kept_under_[tile] = {owner.guards, elsewhere};
  code.push_back(make(Produce{{tile->buffer}, block({})}));
  code.push_back(make(TileLoop{coordinates, {}, assign({tile}, masked), layout_.scope}));
  const Substitution as_written = {{select(owner.mask, value, elsewhere), tile}}, bare = {{value, tile}};
  for (Member& reader : members_) {
    if (reader.own_from < layout_.first_shared ||
        (!is_rescaled(reader, code_.stage) && !reader.is_product && &reader != &owner))
      continue;
    const Expr own = all_of(reader.guards);
    reader.terms =
        substitute(substitute(reader.terms, as_written), (own && counts) == own ? bare : Substitution{});
  }
}

/// Weights wait for their product in half the registers.
void SharedValues::keep_narrowed(Member& product, const Expr& operand) {
  if (operand->op != Op::Cast || !kept_under_.contains(operand->args[0])) return;
  const Expr& wide = operand->args[0];
  const Exprs coordinates(wide->indices().begin(), wide->indices().end());
  const Expr tile =
      registers_like({operand}, product.name + "_narrowed", coordinates, product.name, layout_.scope)[0];
  kept_under_[tile] = {kept_under_.at(wide).guards, cast(tile->dtype(), kept_under_.at(wide).elsewhere)};
  narrowed.push_back(make(Produce{{tile->buffer}, block({})}));
  narrowed.push_back(make(TileLoop{coordinates, {}, assign({tile}, {operand}), layout_.scope}));
  product.terms = substitute(product.terms, {{operand, tile}});
}

void SharedValues::keep_all() {
  for (const Member& member : members_) {
    if (member.is_running() && member.own_from == layout_.first_shared)
      keep(member, "scores", Expr(member.terms[0]), member.reducer->identity[0], scores);
  }
  const auto is_made_here = [&](const Expr& e) {
    const Stage* producer = e->op == Op::Load ? code_.builder.plan.producer(e->buffer) : nullptr;
    return totals_.contains(e) || kept_under_.contains(e) ||
           (producer != nullptr && producer->attachment && producer->attachment->space == local);
  };
  std::vector<Member*> products;
  for (Member& member : members_) {
    if (member.is_product && member.own_from == layout_.first_shared && member.terms[0]->op == Op::Mul)
      products.push_back(&member);
  }
  // One weight may be made from another.
  std::ranges::sort(products, {},
                    [](const Member* member) { return std::pair(member->terms[0]->depth, member); });
  for (Member* member : products) {
    for (size_t side = 0; side < 2 && member->terms[0]->op == Op::Mul; ++side) {
      Expr weight = before_widening(member->terms[0]->args[side]);
      if (weight->op == Op::Cast && is_storage_float(weight->dtype())) weight = Expr(weight->args[0]);
      const bool is_masked = !member->guards.empty() && !kept_under_.contains(weight);
      if ((weight->op != Op::Load || is_masked) && has_node(weight, is_made_here))
        keep(*member, "weights", weight, zero(weight->type), weights);
      keep_narrowed(*member, before_widening(member->terms[0]->args[side]));
    }
  }
}

}  // namespace lanewise::ir
