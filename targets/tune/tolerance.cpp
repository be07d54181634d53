#include "targets/tune/tolerance.h"

#include <algorithm>
#include <cmath>

#include "ir/visit.h"

namespace lanewise::targets {
namespace {

constexpr double flipped_share = 1e-3;
constexpr double tf32_tolerance = 0x1p-8;

/// A few roundings of the narrow types, and of the others what a long sum in another order may come to.
double rounding_of(DType type) {
  if (is_storage_float(type)) return std::ldexp(4.0, -ir::info_of(type).significand_bits);
  return type == f32 ? 0x1p-12 : type == f64 ? 0x1p-36 : 0;
}

/// Whether a last bit in an operand of `e` can change it by a step.
bool is_discontinuous(const ir::Expr& e) {
  const bool takes_steps = e->op == ir::Op::Floor || e->op == ir::Op::Ceil || e->op == ir::Op::Round ||
                           e->op == ir::Op::Trunc || !is_float(e->dtype());
  return takes_steps && std::ranges::any_of(e->args, [](const ir::Expr& operand) {
           const bool is_exact = operand->args.empty() || (operand->buffer && !operand->buffer->definition);
           return is_float(operand->dtype()) && !is_exact;
         });
}

}  // namespace

Tolerance tolerance_of(const Schedule& schedule, Precision precision) {
  const Schedule unscheduled = schedule.unscheduled();
  Tolerance tolerance;
  for (const Tensor& tensor : unscheduled.tensors()) {
    if (!tensor.buffer()->definition) continue;
    ir::Exprs evaluated = ir::expressions_of(*tensor.buffer()->definition);
    if (const ir::ReducerRef& scan = tensor.buffer()->definition->scan)
      evaluated.insert(evaluated.end(), scan->combined.begin(), scan->combined.end());
    ir::for_each_node(evaluated, [&](const ir::Expr& e) {
      if (!e->buffer && !e->args.empty())
        tolerance.relative = std::max(tolerance.relative, rounding_of(e->dtype()));
      if (is_discontinuous(e)) tolerance.outliers = flipped_share;
    });
  }
  if (precision == Precision::tf32 ||
      std::ranges::count(schedule.plan().stages, Precision::tf32, &ir::Stage::precision) > 0)
    tolerance.relative = std::max(tolerance.relative, tf32_tolerance);
  return tolerance;
}

}  // namespace lanewise::targets
