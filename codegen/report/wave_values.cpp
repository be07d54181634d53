#include "codegen/report/wave_values.h"

#include <array>

namespace lanewise::codegen::report {

using namespace ir;

void WaveValues::define(const Expr& var, LaneValues value) {
  defined_.push_back(var);
  known_[var] = std::move(value);
}

void WaveValues::forget_since(size_t mark) {
  for (; defined_.size() > mark; defined_.pop_back()) known_.erase(defined_.back());
}

const LaneValues& WaveValues::operator()(const Expr& e) {
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  define(e, compute(e));
  return known_[e];
}

Mask WaveValues::where(const Mask& mask, const Expr& condition, bool wanted) {
  if (wanted && is_true(condition)) return mask;
  Mask result = mask;
  for (const Expr& part : wanted ? conjuncts(condition) : Exprs{condition}) {
    const LaneValues& holds = (*this)(part);
    for (size_t lane = 0; lane < holds.size(); ++lane)
      result[lane] = result[lane] && (holds[lane] != 0) == wanted;
  }
  return result;
}

LaneValues WaveValues::compute(const Expr& e) {
  if (e->reads_memory || e->op == Op::Var || is_float(e->dtype()) || e->type.lanes > 1) return {};
  std::vector<const LaneValues*> operands;
  for (const Expr& arg : e->args) {
    if (operands.emplace_back(&(*this)(arg))->empty()) return {};
  }
  LaneValues result(lanes_, e->value.integer);
  for (size_t lane = 0; lane < lanes_ && !operands.empty(); ++lane) {
    std::array<Scalar, 3> values;
    for (size_t n = 0; n < operands.size(); ++n) {
      const auto operand = static_cast<uint64_t>((*operands[n])[lane]);
      if (e->op == Op::Affine) {
        result[lane] = static_cast<int64_t>(result[lane] + operand * e->coefficients[n]);
      } else {
        values[n].integer = static_cast<int64_t>(operand);
      }
    }
    if (e->op == Op::Affine) continue;
    result[lane] =
        apply(e->op, e->dtype(), e->args.back()->dtype(), std::span(values).first(operands.size())).integer;
  }
  return result;
}

}  // namespace lanewise::codegen::report
