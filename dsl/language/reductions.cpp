#include "dsl/language/reductions.h"

#include <fmt/format.h>

#include "dsl/language/promotion.h"
#include "dsl/language/size_checks.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/reducer.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Op;

/// Each reduction gets variables of its own, so that one axis can serve several, even nested ones.
ir::Expr reduce(ir::ReducerRef reducer, const ir::Exprs& values, const ReduceAxes& axes, int result) {
  if (axes.empty() || axes.size() > ir::limits::rank) {
    throw DefinitionError(
        fmt::format("{} takes 1 to {} axes, not {}", reducer->name, ir::limits::rank, axes.size()));
  }
  ir::Reduction reduction = {.reducer = std::move(reducer)};
  ir::Substitution renamed;
  for (const ReduceAxis& axis : axes) {
    const ir::Expr& var = axis.node();
    reduction.extents.push_back(ir::substitute(axis.extent(), renamed));
    reduction.axes.push_back(ir::loop_variable(var->var->name, var->var->extent));
    if (!renamed.emplace(var, reduction.axes.back()).second) {
      throw DefinitionError(
          fmt::format("{} is given the axis {} twice", reduction.reducer->name, var->var->name));
    }
  }
  reduction.values = ir::substitute(values, renamed);
  return ir::reduce(reduction, result);
}

Expr reduce_by(Op op, const Expr& x, const ReduceAxes& axes) {
  DType type = x.dtype();
  if (is_storage_float(type)) type = f32;
  if ((op == Op::Add || op == Op::Mul) && size_of(type) < 4) type = is_unsigned(type) ? u32 : i32;
  return dsl::checked(reduce(ir::simple_reducer(op, type), {dsl::coerce(x, type)}, axes, 0));
}

Expr position_of(Op op, const Expr& x, const ReduceAxes& axes) {
  ir::Expr position = 0;
  bool may_be_empty = false;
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

Expr sum(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Add, x, axes); }
Expr prod(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Mul, x, axes); }
Expr reduce_max(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Max, x, axes); }
Expr reduce_min(const Expr& x, const ReduceAxes& axes) { return reduce_by(Op::Min, x, axes); }
Expr reduce_fmax(const Expr& x, const ReduceAxes& axes) {
  return reduce_by(is_float(x.dtype()) ? Op::FMax : Op::Max, x, axes);
}
Expr reduce_fmin(const Expr& x, const ReduceAxes& axes) {
  return reduce_by(is_float(x.dtype()) ? Op::FMin : Op::Min, x, axes);
}
Expr argmax(const Expr& x, const ReduceAxes& axes) { return position_of(Op::Max, x, axes); }
Expr argmin(const Expr& x, const ReduceAxes& axes) { return position_of(Op::Min, x, axes); }

}  // namespace lanewise
