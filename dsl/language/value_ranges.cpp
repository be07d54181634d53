#include "dsl/language/value_ranges.h"

#include <algorithm>

#include "ir/bounds.h"
#include "ir/definition.h"
#include "ir/reducer_structure.h"
#include "ir/support/large_stack.h"

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Interval;
using ir::Op;

/// Indices have the same operations, and work out their ranges.
Interval as_for_indices(Op op, Interval a, Interval b) {
  return ir::binary(op, ir::index_variable("a", a), ir::index_variable("b", b))->range;
}

Interval shifted_right(Interval value, Interval count, DType type) {
  const int64_t least = std::clamp<int64_t>(count.low, 0, 63);
  // An unbounded u64 has one more bit than an Interval.
  const bool has_top_bit = type == u64 && value.high == Interval::infinity && least > 0;
  return {std::min<int64_t>(value.low >> least, 0),
          std::max<int64_t>(value.high >> (has_top_bit ? least - 1 : least), 0)};
}

Interval powers_of(Interval base, Interval exponent) {
  Interval powers = {0, 1};
  for (int64_t n = 0; n < std::min<int64_t>(exponent.high, 64); ++n) powers = hull(powers, powers * base);
  return base.low < 0 ? hull(powers, Interval{-1, -1}) : powers;
}

bool always_has_terms(const ir::Reduction& reduction) {
  return std::ranges::all_of(reduction.extents, [](const Expr& extent) { return extent->range.low > 0; });
}

bool is_position(const Expr& e) {
  return e->op == Op::Reduce && e->value.integer == 1 && ir::finds_position(*e->reducer);
}

/// The formula of the compute that `e` reads, or undefined.
Expr formula_behind(const Expr& e) { return e->op == Op::Load ? ir::formula_of(e->buffer) : Expr(); }

/// `e`, without the casts and the reads of computes that only pass a value on.
Expr origin_of(Expr e) {
  while (true) {
    const bool widens = e->op == Op::Cast && is_integer(e->args[0]->dtype()) &&
                        size_of(e->dtype()) >= size_of(e->args[0]->dtype());
    Expr source = widens ? e->args[0] : formula_behind(e);
    if (!source.defined()) return e;
    e = std::move(source);
  }
}

Expr last_position_of(const Expr& found) {
  const Expr last = ir::bounds_in_sizes(ir::cast(DType::index, ir::reduction_of(found).values[1])).high;
  return last.defined() ? ir::maximum(last, 0) : last;
}

}  // namespace

Interval values_of(DType type) {
  if (size_of(type) == 8) return {.low = type == u64 ? 0 : -Interval::infinity};
  return {ir::lowest(type).integer, ir::highest(type).integer};
}

bool fits_in(Interval range, DType type) {
  return range.bounded() && range.within(values_of(type).low, values_of(type).high);
}

Interval range_of_sum(Interval terms, const ir::Exprs& axes) {
  // No kernel gets through more, and so 64 bits hold any sum of 16-bit terms, signed or not.
  constexpr int64_t most_terms = int64_t{1} << 47;
  Interval count = {0, 1};
  for (const Expr& axis : axes) count = count * Interval{0, axis->range.high + 1};
  return terms * Interval{0, std::min(count.high, most_terms)};
}

Interval ValueRanges::operator()(const Expr& e) {
  if (ir::is_index(e)) return e->range;
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  const Interval range = ir::with_large_stack([&] { return before_wrapping(e); });
  return known_[e] = fits_in(range, e->dtype()) ? range : values_of(e->dtype());
}

bool ValueRanges::can_wrap(const Expr& e) { return !fits_in(before_wrapping(e), e->dtype()); }

Interval ValueRanges::before_wrapping(const Expr& e) {
  if (e->dtype() == bool_) return values_of(bool_);
  const auto operand = [&](size_t n) { return (*this)(e->args[n]); };
  switch (e->op) {
    case Op::Const:
      return {e->value.integer, e->value.integer};
    case Op::Cast:
      return is_float(e->args[0]->dtype()) ? Interval{} : operand(0);
    case Op::Print:
      return operand(0);
    case Op::Select:
      return hull(operand(1), operand(2));
    case Op::Neg:
      return operand(0) * Interval{-1, -1};
    case Op::Not:
      return operand(0) * Interval{-1, -1} + Interval{-1, -1};
    case Op::Mod:
      return operand(1).bounded() ? as_for_indices(Op::Mod, operand(0), operand(1)) : Interval{};
    case Op::Abs:
      return {0, std::max(-operand(0).low, operand(0).high)};
    case Op::Popcount:
    case Op::Clz:
      return {0, 8 * size_of(e->dtype())};
    case Op::Shl:
      if (!operand(1).within(0, 62)) return {};
      return operand(0) * Interval{int64_t{1} << operand(1).low, int64_t{1} << operand(1).high};
    case Op::Pow:
      return powers_of(operand(0), operand(1));
    case Op::Shr:
      return shifted_right(operand(0), operand(1), e->dtype());
    case Op::Load:
      return of_read(e);
    case Op::Reduce:
      return of_reduction(e);
    default:
      return ir::is_binary(e->op) ? as_for_indices(e->op, operand(0), operand(1)) : Interval{};
  }
}

Interval ValueRanges::of_read(const Expr& read) {
  constexpr int longest_chain = 4;
  const Expr formula = formula_behind(read);
  if (!formula.defined() || computes_entered_ == longest_chain) return {};
  ++computes_entered_;
  const Interval range = (*this)(formula);
  --computes_entered_;
  return range;
}

Interval ValueRanges::of_reduction(const Expr& e) {
  const ir::Reduction reduction = ir::reduction_of(e);
  const Interval terms = (*this)(reduction.values[e->value.integer]);
  if (ir::is_sum(*e->reducer)) return range_of_sum(terms, reduction.axes);
  const Op combines = e->reducer->combined[0]->op;
  const bool picks_a_term = is_position(e) || ((combines == Op::Min || combines == Op::Max) &&
                                               ir::standard_equivalent(*e->reducer));
  return picks_a_term && always_has_terms(reduction) ? terms : Interval{};
}

Expr largest_position(const Expr& e) {
  const Expr value = origin_of(e);
  if (is_position(value) && always_has_terms(ir::reduction_of(value))) return last_position_of(value);
  if (value->op == Op::Select && ir::as_integer(value->args[1]) == 0) {
    // Where there are no terms, the language puts 0 in place of the identity.
    const Expr found = origin_of(value->args[2]);
    if (is_position(found) && value->args[0] == ir::eq(found, found->reducer->identity[1]))
      return last_position_of(found);
  }
  if (const auto& scan = value->op == Op::Load ? value->buffer->definition : nullptr; scan && scan->scan) {
    const size_t member = value->buffer->member;
    const Expr& terms = value->buffer->shape[scan->ordered_axis];
    const bool counts = is_integer(value->dtype()) && ir::sums_element(*scan->scan, member) &&
                        ValueRanges()(scan->values[member]).within(0, 1) &&
                        terms->range.high <= values_of(value->dtype()).high;
    return counts ? terms : Expr();
  }
  if (value->op != Op::Reduce || !ir::is_sum(*value->reducer)) return {};
  const ir::Reduction count = ir::reduction_of(value);
  const bool counts = ValueRanges()(count.values[0]).within(0, 1) && !ValueRanges().can_wrap(value);
  return counts && count.axes.size() == 1 ? count.axes[0]->var->extent : Expr();
}

}  // namespace lanewise::dsl
