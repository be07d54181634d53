#include "codegen/report/wave_values.h"

#include <array>

#include "ir/affine.h"

namespace lanewise::codegen::report {

using namespace ir;

void WaveValues::define(const Expr& var, LaneValues value) {
  defined_.push_back(var);
  known_[var] = std::move(value);
}

void WaveValues::forget_since(size_t mark) {
  for (; defined_.size() > mark; defined_.pop_back()) {
    known_.erase(defined_.back());
    identities_.erase(defined_.back());
  }
}

const LaneValues& WaveValues::operator()(const Expr& e) {
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  define(e, compute(e));
  return known_[e];
}

void WaveValues::let(const Expr& var, const Expr& value) {
  define(var, LaneValues((*this)(value)));
  if (known_[var].empty()) data_[var] = value;
}

std::vector<uint64_t> WaveValues::identities(const Expr& e) {
  if (const auto found = identities_.find(e); found != identities_.end()) return found->second;
  const LaneValues& known = (*this)(e);
  std::vector<uint64_t> result(known.begin(), known.end());
  if (result.empty()) {
    result.resize(lanes_);
    // Nothing is known of a value from another lane.
    const bool is_opaque = e->op == Op::Var && !data_.contains(e);
    for (size_t lane = 0; is_opaque && lane < lanes_; ++lane) result[lane] = lane;
    for (const Expr& operand : data_.contains(e) ? Exprs{data_[e]} : e->args) {
      const std::vector<uint64_t> part = identities(operand);
      for (size_t lane = 0; lane < lanes_; ++lane)
        result[lane] = result[lane] * 0x9e3779b97f4a7c15 + part[lane];
    }
  }
  defined_.push_back(e);
  return identities_[e] = result;
}

WaveValues::Offsets WaveValues::offsets(const Expr& index) {
  if (const LaneValues& known = (*this)(index); !known.empty()) return {known};
  constexpr int64_t far_apart = 1024;
  const Affine sum(index);
  Offsets result = {LaneValues(lanes_, sum.constant)};
  for (const auto& [atom, coefficient] : sum.terms) {
    LaneValues values = (*this)(atom);
    if (values.empty()) {
      std::unordered_map<uint64_t, int64_t> places;
      for (const uint64_t identity : identities(atom))
        values.push_back(places.try_emplace(identity, std::ssize(places)).first->second * far_apart);
      result.is_scattered |= places.size() > 1;
    }
    for (size_t lane = 0; lane < lanes_; ++lane)
      result.values[lane] =
          static_cast<int64_t>(result.values[lane] + static_cast<uint64_t>(values[lane]) * coefficient);
  }
  return result;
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
