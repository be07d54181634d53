#include <fmt/format.h>

#include <algorithm>

#include "ir/masks.h"
#include "ir/nest/serial.h"
#include "ir/nest/shared_values.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

class ReductionNest {
 public:
  explicit ReductionNest(StageCode& code) : code_(code) {
    // Running maxima go before the sums, which they may rescale, and after all the rest.
    for (const int turn : {0, 1, 2}) {
      for (const Companion& companion : stage_.companions) {
        if (turn == (companion.is_running()                                         ? 1
                     : is_rescaled(companion, stage_) || is_sum(*companion.reducer) ? 2
                                                                                    : 0))
          add_member(companion, code.position_of(companion.attachment.at) + 1);
      }
    }
    add_member({stage_.name, spatial_variables(stage_), stage_.reducer, stage_.terms, stage_.totals},
               layout_.first_shared);
    for (Member& member : members_) choose_loops(member);
    for (Member& member : members_) {
      if (member.is_product) continue;
      member.registers = make_totals(member, code.shared_loops(false, member.loops));
      totals_.merge(zip(member.totals, member.registers));
    }
    if (layout_.is_cooperative()) shared_.keep_all();
    for (Member& member : members_) {
      member.terms = substitute(member.terms, totals_);
      if (member.is_product) make_product(member);
    }
  }

  Stmt build(const Finish& finish) {
    Stmts code;
    for (Member& member : members_)
      code.push_back(for_each_total(member, start_, assign(member.registers, member.reducer->identity)));
    code.push_back(update());
    if (!layout_.reduced_axes.empty() || layout_.is_cooperative()) {
      for (Member& member : members_) code.push_back(combine_across_threads(member));
    }
    code.push_back(for_each_total(members_.back(), start_, finish(totals_)));
    return block(code);
  }

 private:
  [[nodiscard]] const std::vector<LoopInstance>& loops() const { return layout_.loops; }

  /// As a guard, a mask is shared by a whole tile of updates.
  void add_member(const Companion& companion, size_t own_from) {
    Member& member = members_.emplace_back(Member{companion});
    const MaskedTerms masked = unmasked(*member.reducer, code_.bind(member.terms));
    member.terms = masked.values;
    member.mask = masked.mask;
    member.guards = layout_.term_guards;
    std::ranges::copy(conjuncts(masked.mask), std::back_inserter(member.guards));
    if (layout_.is_cooperative()) member.guards = separate_conditions(all_of(member.guards));
    member.own_from = std::clamp(own_from, start_, layout_.first_shared);
  }

  void choose_loops(Member& member) const {
    for (const Member& maximum : members_) {
      if (rescales(maximum, member)) member.own_from = std::max(member.own_from, maximum.own_from);
    }
    const bool is_host = &member == &members_.back();
    const Exprs place = substitute(member.axes, layout_.axes);
    for (size_t n = 0; n < loops().size(); ++n) {
      const LoopInstance& loop = loops()[n];
      member.loops.push_back(
          is_host || n < member.own_from || is_reduction(loop.planned) ||
          loop.planned.kind == LoopKind::bound ||
          std::ranges::any_of(place, [&](const Expr& index) { return uses(index, loop.var); }));
    }
    const bool fills_tile =
        code_.shared_loops(false, member.loops) == code_.shared_loops(false, code_.all_loops());
    member.is_product =
        is_tensorized(stage_) &&
        (is_host || (fills_tile && is_sum(*member.reducer) && member.terms[0]->op == Op::Mul));
  }

  /// Registers, with an entry for each point of the member's loops that run inside the reduction or side by
  /// side with it.
  Exprs make_registers(const Member& member, const std::string& name, const Exprs& values,
                       const Exprs& innermost) {
    Exprs coordinates;
    Substitution loop_of;
    for (size_t n = 0; n < layout_.first_shared; ++n) {
      const LoopInstance& loop = loops()[n];
      if (!member.loops[n] || is_reduction(loop.planned) || loop.planned.kind == LoopKind::bound) continue;
      if (n < start_ && loop.planned.kind != LoopKind::vectorized) continue;
      coordinates.push_back(
          index_variable(loop.planned.name, {0, loop.var->range.high}, loop.var->var->extent));
      loop_of[coordinates.back()] = loop.var->var->extent == Expr(1) ? Expr(0) : loop.var;
    }
    coordinates.insert(coordinates.end(), innermost.begin(), innermost.end());
    return substitute(
        registers_like(values, member.name + "_" + name, coordinates, member.name, layout_.scope), loop_of);
  }

  /// In workspace, if they are too many for registers.
  Exprs make_totals(const Member& member, const Exprs& innermost) {
    Exprs totals = make_registers(member, member.reducer->name, member.totals, innermost);
    Interval size = {1, 1};
    for (const Expr& extent : totals[0]->buffer->shape) size = size * extent->range;
    if (size.high <= limits::register_tile || stage_.attachment || layout_.is_cooperative() ||
        members_.size() > 1)
      return totals;
    if (!layout_.reduced_axes.empty()) {
      throw Refusal(
          fmt::format("a reduction across threads keeps its sums in registers, and {} would need more than "
                      "{}; move its other loops outside the reduction",
                      stage_.name, limits::register_tile),
          loops()[start_].planned.id);
    }
    const Result& result = stage_.results[0];
    for (Expr& total : totals) {
      const Buffer buffer =
          make_buffer({.name = total->buffer->name, .dtype = total->dtype(), .shape = result.buffer->shape});
      code_.builder.nest.workspace.push_back(buffer);
      total = load(buffer, code_.place_of(result), layout_.stores);
    }
    return totals;
  }

  void make_product(Member& member) {
    const Contraction::MaskOf mask_of = [&](const Expr& value) {
      return shared_.where_terms_count(member, {value});
    };
    // A register tile has no last dimension to run along, so its columns are those of its inner loop.
    const bool is_in_registers = stage_.attachment && stage_.attachment->space == local;
    member.product = std::make_unique<Contraction>(
        stage_, std::span(loops()).subspan(layout_.first_shared), layout_.scope, member.terms[0], mask_of,
        is_in_registers ? code_.shared_loops(false, member.loops) : code_.place_of(stage_.results[0]));
    member.registers = make_totals(member, member.product->coordinates());
    totals_[member.totals[0]] = member.product->in_loops(member.registers[0]);
  }

  /// `body` for each of the member's totals that the loops from `first` on reach.
  Stmt for_each_total(const Member& member, size_t first, const Stmt& body) {
    return code_.repeat_spatial(
        first, member.product ? member.product->spread(body) : code_.share_out(body, member.loops),
        member.loops);
  }

  /// What the member does with the terms of one point, or of one tile that threads share out.
  Stmt take_in(const Member& member) {
    if (member.product) {
      const bool is_whole = start_ == layout_.first_shared && !is_rescaled(member, stage_);
      return member.product->multiply(member.registers[0], is_whole);
    }
    Exprs terms = member.terms;
    terms.push_back(shared_.where_terms_count(member, terms));
    const Stmt before = extract_statements(terms, layout_.is_real && all_of(member.guards));
    const Expr counts = terms.back();
    terms.pop_back();
    if (finds_position(*member.reducer) && !code_.shared_loops(true, member.loops).empty() &&
        is_empty(before))
      return find_position(member, terms, counts);
    return code_.share_out(block({before, accumulate(*member.reducer, member.registers, terms, counts)}),
                           member.loops, code_.shared_loops(true, member.loops));
  }

  /// A tile's best value first, and then its first position, in half the comparisons that pairs would take.
  Stmt find_position(const Member& member, const Exprs& terms, const Expr& counts) {
    const Exprs rows = code_.shared_loops(false, member.loops),
                columns = code_.shared_loops(true, member.loops);
    const Exprs found = registers_like(terms, member.name + "_in_tile", rows, member.name, layout_.scope);
    const auto reduce = [&](Op op, const Expr& total, const Expr& term, const Expr& is_term) {
      const ReducerRef reducer = simple_reducer(op, term->dtype());
      return block({code_.share_out(assign({total}, reducer->identity), member.loops),
                    code_.share_out(accumulate(*reducer, {total}, {term}, is_term), member.loops, columns),
                    code_.share_out(make(AllReduce{reducer, {total}}), member.loops)});
    };
    const Expr& value = terms[0];
    const Op op = member.reducer->identity[0] == simple_reducer(Op::Max, value->dtype())->identity[0]
                      ? Op::Max
                      : Op::Min;
    const Expr is_best =
        is_float(value->dtype()) ? eq(value, found[0]) || ne(value, value) : eq(value, found[0]);
    return block(
        {reduce(op, found[0], value, counts), reduce(Op::Min, found[1], terms[1], counts && is_best),
         code_.share_out(accumulate(*member.reducer, member.registers, found, boolean(true)), member.loops)});
  }

  Stmt all_reduce(const Member& member, size_t first) {
    return for_each_total(member, first,
                          make(AllReduce{member.reducer, member.registers, layout_.reduced_axes}));
  }

  /// `change`, which moves a running maximum on, between saving that and working out its factors.
  Stmt advance(Member& maximum, size_t first, const Stmt& change) {
    const Exprs innermost = code_.shared_loops(false, maximum.loops);
    const Exprs previous = make_registers(maximum, "previous", maximum.totals, innermost);
    Substitution known = totals_;
    known[maximum.previous] = previous[0];
    std::vector<Buffer> tiles = {previous[0]->buffer};
    Substitution factor_of;
    Stmts factors;
    maximum.factors.clear();
    for (const Rescaling& rescaling : maximum.rescalings) {
      Expr& factor = factor_of[rescaling.factor];
      if (!factor.defined()) {
        Exprs value = substitute(code_.bind({rescaling.factor}), known);
        factor = make_registers(maximum, "factor", value, innermost)[0];
        tiles.push_back(factor->buffer);
        factors.push_back(extract_statements(value, boolean(false)));
        factors.push_back(assign({factor}, value));
      }
      maximum.factors.push_back(factor);
    }
    return block({make(Produce{tiles, block({})}),
                  for_each_total(maximum, first, assign(previous, maximum.registers)), change,
                  for_each_total(maximum, first, block(factors))});
  }

  Stmt rescale(const Member& member, const Member& maximum, size_t first) {
    Stmts code;
    for (size_t n = 0; n < maximum.rescalings.size(); ++n) {
      const size_t total =
          std::ranges::find(member.totals, maximum.rescalings[n].total) - member.totals.begin();
      if (total == member.totals.size()) continue;
      const Expr& place = member.registers[total];
      code.push_back(for_each_total(member, first, assign({place}, {place * maximum.factors[n]})));
    }
    return block(code);
  }

  /// The member's own loops. Threads that cooperate need the same maximum, since a product sums across them.
  Stmt run_alone(Member& member, const Expr& bounded) {
    const size_t first = member.own_from;
    const Stmt loops =
        code_.wrap(first, layout_.first_shared, take_in(member), member.loops, member.mask && bounded);
    if (!member.is_running()) return loops;
    return advance(member, first,
                   layout_.is_cooperative() ? block({loops, all_reduce(member, first)}) : loops);
  }

  /// From the inside out. Each member joins the nest where its own loops begin.
  Stmt update() {
    const Expr bounded = substitute(stage_.may_count, layout_.axes);
    Stmt inner = block({});
    Expr any_counts = boolean(false);
    for (size_t position = layout_.first_shared;; --position) {
      Stmts code;
      for (Member& member : members_) {
        if (position == layout_.first_shared && member.is_running())
          code.push_back(block(std::exchange(shared_.scores, {})));
        if (position == layout_.first_shared && (member.is_product || is_rescaled(member, stage_)))
          code.push_back(
              block({block(std::exchange(shared_.scores, {})), block(std::exchange(shared_.weights, {}))}));
        for (const Member& maximum : members_) {
          if (maximum.own_from == position && rescales(maximum, member))
            code.push_back(rescale(member, maximum, position));
        }
        if (member.own_from != position) continue;
        if (position == layout_.first_shared && member.product)
          code.push_back(block(std::exchange(shared_.narrowed, {})));
        code.push_back(run_alone(member, bounded));
        any_counts = any_counts || member.mask;
      }
      code.push_back(inner);
      if (position == start_) return block(code);
      inner = code_.wrap(position - 1, position, block(code), code_.all_loops(), any_counts && bounded);
    }
  }

  /// Each thread's sums are first brought to the maximum of all.
  Stmt combine_across_threads(Member& member) {
    if (member.product || (member.is_running() && layout_.is_cooperative())) return block({});
    if (!member.is_running()) return all_reduce(member, start_);
    Stmts code = {advance(member, start_, all_reduce(member, start_))};
    for (const Member& other : members_) code.push_back(rescale(other, member, start_));
    return block(code);
  }

  StageCode& code_;
  const Stage& stage_ = code_.stage;
  const StageLoops& layout_ = code_.layout;
  size_t start_ = code_.start_of_reduction();
  std::vector<Member> members_;  // the stage's own is the last
  Substitution totals_;          // where each is kept, in terms of the loops
  SharedValues shared_{code_, members_, totals_};
};

}  // namespace

Stmt build_reductions(StageCode& code, const Finish& finish) { return ReductionNest(code).build(finish); }

}  // namespace lanewise::ir
