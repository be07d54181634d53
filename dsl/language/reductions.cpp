#include "dsl/language/reductions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "dsl/language/promotion.h"
#include "dsl/language/reducer.h"
#include "dsl/language/size_checks.h"
#include "dsl/language/value_ranges.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/reducer.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Op;

ir::Exprs variables_of(const ReduceAxes& axes) {
  ir::Exprs variables;
  for (const ReduceAxis& axis : axes) variables.push_back(axis.node());
  return variables;
}

/// The n for which `condition` is `var < n`, if there is one. From data, it is at most `extent`.
ir::Expr upper_bound_in(const ir::Expr& condition, const ir::Expr& var, const ir::Expr& extent) {
  if (condition->op != Op::Lt && condition->op != Op::Le) return {};
  const ir::Expr &left = condition->args[0], &right = condition->args[1];
  const int64_t past = condition->op == Op::Le ? 1 : 0;
  if (ir::is_index(left)) return ir::uses(condition, var) ? right - left + var + past : ir::Expr();
  if (left != ir::cast(i64, var)) return {};
  return ir::minimum(ir::cast(DType::index, right), extent - past) + past;
}

/// Takes out of `mask` what only ends a long axis early, so that its masked terms cost nothing. A short
/// axis keeps its extent, by which it is unrolled.
ir::Expr shortened(ir::Expr extent, const ir::Expr& var, const ir::Exprs& axes, ir::Expr& mask) {
  constexpr int64_t longest_unrolled = 32;
  if (extent->range.high <= longest_unrolled) return extent;
  const ir::Exprs conditions = ir::conjuncts(mask);
  mask = ir::boolean(true);
  for (const ir::Expr& condition : conditions) {
    const ir::Expr bound = upper_bound_in(condition, var, extent);
    // Another condition may be what makes a read safe.
    const bool is_extent = bound.defined() && !ir::uses_any(bound, axes) &&
                           (conditions.size() == 1 || !bound->reads_memory) && bound->range.high >= 0 &&
                           !ir::has_reduction(bound);
    if (is_extent) extent = reduce_axis(Expr(ir::minimum(extent, bound)), var->var->name).extent();
    if (!is_extent) mask = mask && condition;
  }
  return extent;
}

/// Each reduction gets variables of its own, so that one axis can serve several, even nested ones.
ir::Expr reduce(ir::ReducerRef reducer, const ir::Exprs& values, const ReduceAxes& axes, int result) {
  if (axes.empty() || axes.size() > ir::limits::rank) {
    throw DefinitionError(
        fmt::format("{} takes 1 to {} axes, not {}", reducer->name, ir::limits::rank, axes.size()));
  }
  ir::Reduction reduction = {.reducer = std::move(reducer)};
  ir::Substitution renamed;
  ir::Expr mask = axes.mask();
  for (const ReduceAxis& axis : axes) {
    const ir::Expr& var = axis.node();
    const ir::Expr extent = shortened(axis.extent(), var, variables_of(axes), mask);
    reduction.extents.push_back(ir::substitute(extent, renamed));
    reduction.axes.push_back(ir::loop_variable(
        var->var->name, extent == axis.extent() ? var->var->extent : ir::extent_limit(extent)));
    if (!renamed.emplace(var, reduction.axes.back()).second) {
      throw DefinitionError(
          fmt::format("{} is given the axis {} twice", reduction.reducer->name, var->var->name));
    }
  }
  for (size_t n = 0; n < values.size(); ++n)
    reduction.values.push_back(ir::select(mask, values[n], reduction.reducer->identity[n]));
  reduction.values = ir::substitute(reduction.values, renamed);
  return ir::reduce(reduction, result);
}

Expr reduce_in(DType type, Op op, const Expr& x, const ReduceAxes& axes) {
  const auto build = [&](const ir::Exprs& terms) {
    return reduce(ir::simple_reducer(op, terms[0]->dtype()), terms, axes, 0);
  };
  return is_float(type) ? dsl::evaluate_in(type, {x}, build) : dsl::checked(build({dsl::coerce(x, type)}));
}

Expr reduce_by(Op op, const Expr& x, const ReduceAxes& axes) {
  return reduce_in(is_storage_float(x.dtype()) ? f32 : x.dtype(), op, x, axes);
}

bool is_narrow_integer(DType type) { return !is_float(type) && size_of(type) < 4; }

DType integer_like(DType narrow, int bytes) {
  return is_unsigned(narrow) ? (bytes == 4 ? u32 : u64) : (bytes == 4 ? i32 : i64);
}

/// Finds a narrow product whose wrapping would reach the value of a term. One under a mask of bits, or under
/// a narrowing cast, is meant to wrap, as in a hash.
class WrappingProducts {
 public:
  ir::Expr find_in(const ir::Expr& e) {
    if (!seen_.insert(e).second || ir::is_index(e) || e->dtype() == bool_) return {};
    if (e->op == Op::Mul && is_narrow_integer(e->dtype()) && ranges_.can_wrap(e)) return e;
    if (!passes_values_on(e)) return {};
    for (const ir::Expr& operand : e->args) {
      if (ir::Expr product = ir::with_large_stack([&] { return find_in(operand); }); product.defined())
        return product;
    }
    return {};
  }

 private:
  static bool passes_values_on(const ir::Expr& e) {
    constexpr std::array arithmetic = {Op::Add, Op::Sub, Op::Mul, Op::Div,    Op::Min,  Op::Max,
                                       Op::Neg, Op::Abs, Op::Fma, Op::Select, Op::Print};
    if (e->op == Op::Cast) return is_float(e->dtype()) || size_of(e->dtype()) > size_of(e->args[0]->dtype());
    return std::ranges::count(arithmetic, e->op) > 0;
  }

  dsl::ValueRanges ranges_;
  ir::ExprSet seen_;
};

void refuse_wrapping_products(const ir::Expr& term) {
  const ir::Expr product = WrappingProducts().find_in(term);
  if (!product.defined()) return;
  const DType type = product->dtype();
  const ir::Expr& factor = product->args[product->args[0]->op == Op::Const ? 1 : 0];
  throw DefinitionError(
      fmt::format("sum adds up {}, a product that can wrap in {} before it is added; write cast({}, {}) for "
                  "that factor, or cast "
                  "it to {} if the total can pass 32 bits",
                  ir::brief(product), name_of(type), ir::brief(factor), name_of(integer_like(type, 4)),
                  name_of(integer_like(type, 8))));
}

Expr position_of(Op op, const Expr& x, const ReduceAxes& axes) {
  ir::Expr position = 0;
  bool may_be_empty = !ir::is_true(axes.mask());
  for (const ReduceAxis& axis : axes) {
    position = position * axis.extent() + axis.node();
    may_be_empty |= axis.extent()->range.low < 1;
  }
  const DType value_type = dsl::arithmetic_type(x.dtype());
  const DType position_type = position->range.high < ir::highest(i32).integer ? i32 : i64;
  const ir::ReducerRef reducer = ir::position_reducer(op, value_type, position_type);
  ir::Expr found = reduce(reducer, {dsl::coerce(x, value_type), ir::cast(position_type, position)}, axes, 1);
  if (may_be_empty) found = ir::select(ir::eq(found, reducer->identity[1]), ir::zero(found->type), found);
  return dsl::checked(ir::cast(i64, found));
}

}  // namespace

ReduceAxis reduce_axis(const Expr& extent, const std::string& name) {
  ir::Expr count = dsl::as_index(extent, "the extent of " + name);
  if (count->range.high < 0) {
    throw DefinitionError(fmt::format("the extent of {} is {}, which is negative", name, ir::brief(count)));
  }
  if (ir::only_of_sizes(count)) count = ir::maximum(count, 0);
  if (count->range.low > ir::limits::extent) {
    throw DefinitionError(fmt::format("the extent of {} is {}, past the limit of {}", name, ir::brief(count),
                                      ir::limits::extent));
  }
  return {ir::loop_variable(name, ir::extent_limit(count)), count};
}

ReduceAxes ReduceAxis::where(const Expr& condition) const { return ReduceAxes(*this).where(condition); }

ReduceAxes ReduceAxes::where(const Expr& condition) const {
  ReduceAxes masked = *this;
  masked.mask_ = mask_ && dsl::as_condition(condition, "where");
  return masked;
}

Expr sum(const Expr& x, const ReduceAxes& axes) {
  refuse_wrapping_products(x.node());
  if (!is_narrow_integer(x.dtype())) return reduce_by(Op::Add, x, axes);
  const DType usual = integer_like(x.dtype(), 4);
  const bool is_enough =
      dsl::fits_in(dsl::range_of_sum(dsl::values_of(x.dtype()), variables_of(axes)), usual);
  return reduce_in(is_enough ? usual : integer_like(x.dtype(), 8), Op::Add, x, axes);
}
Expr prod(const Expr& x, const ReduceAxes& axes) {
  return is_narrow_integer(x.dtype()) ? reduce_in(integer_like(x.dtype(), 4), Op::Mul, x, axes)
                                      : reduce_by(Op::Mul, x, axes);
}
Expr reduce_max(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Max, x, axes); }
Expr reduce_min(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Min, x, axes); }
Expr reduce_fmax(const Expr& x, const ReduceAxes& axes) {
  return reduce_by(is_float(x.dtype()) ? Op::FMax : Op::Max, x, axes);
}
Expr reduce_fmin(const Expr& x, const ReduceAxes& axes) {
  return reduce_by(is_float(x.dtype()) ? Op::FMin : Op::Min, x, axes);
}
Tuple reduce(const Reducer& reducer, const Tuple& terms, const ReduceAxes& axes) {
  const ir::ReducerRef typed = reducer.for_terms(terms, true);
  ir::Exprs values;
  for (const Expr& term : terms) values.push_back(dsl::coerce(term, typed->left[values.size()]->dtype()));
  const ir::Reduction reduction = ir::reduction_of(reduce(typed, values, axes, 0));
  Tuple totals;
  for (int n = 0; n < std::ssize(terms); ++n) totals.push_back(dsl::checked(ir::reduce(reduction, n)));
  return totals;
}
Expr argmax(const Expr& x, const ReduceAxes& axes) { return position_of(Op::Max, x, axes); }
Expr argmin(const Expr& x, const ReduceAxes& axes) { return position_of(Op::Min, x, axes); }

}  // namespace lanewise
