// expecting and narrowed_to.
#include "dsl/schedule/calls.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/state.h"
#include "ir/plan/queries.h"
#include "ir/plan/specialise.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace lanewise {
namespace {

/// Steps name a tensor's dimensions, and the loops of a scan, a scatter or a tuple have an order of their
/// own.
bool may_permute(const Schedule& schedule, const dsl::Calls& calls, size_t argument) {
  const ir::Plan& plan = schedule.plan();
  const ir::Stage* stage = ir::producer_of(plan, plan.bindings[argument].buffer);
  const int partner = plan.signature.arguments[argument].in_place_of;
  if (partner >= 0 && calls.arrays[partner].order != calls.arrays[argument].order) return false;
  if (calls.arrays[argument].order.empty()) return true;
  return schedule.trace().steps.empty() &&
         (stage == nullptr ||
          (stage->results.size() == 1 && !ir::ordered_axis(*stage) && !ir::scatters(*stage)));
}

}  // namespace

Schedule Schedule::expecting(const Sizes& sizes) const {
  Schedule copy = *this;
  if (sizes.empty()) return copy;
  copy.state_ = std::make_shared<dsl::ScheduleState>(*state_);
  const ir::Signature& signature = plan().signature;
  for (const auto& [name, value] : sizes) {
    if (value < 0 || value > ir::limits::extent)
      throw BuildError(fmt::format("sizes: {} must be from 0 to 2^48, not {}", name, value));
    bool is_known = false;
    for (const ir::Expr& size : signature.sizes) {
      if (size->var->name != name) continue;
      copy.state_->plan.typical_sizes[size] = value;
      is_known = true;
    }
    if (!is_known) throw BuildError(fmt::format("sizes: {} has no size named '{}'", signature.name, name));
  }
  return copy;
}

std::optional<Schedule> Schedule::narrowed_to(const dsl::Calls& calls) const {
  dsl::ScheduleState state = *state_;
  ir::Plan& plan = state.plan;
  ir::Specialisation known;
  for (size_t n = 0; n < calls.sizes.size(); ++n) {
    const ir::Interval range = calls.sizes[n];
    ir::Expr& size = plan.signature.sizes[n];
    const ir::Expr bounded = ir::index_variable(size->var->name, range);
    known.sizes[size] = range.low == range.high ? ir::Expr(range.low) : bounded;
    plan.typical_sizes[size = bounded] = range.high;
  }
  for (size_t n = 0; n < calls.arrays.size(); ++n) {
    if (!may_permute(*this, calls, n)) return std::nullopt;
    ir::Binding& binding = plan.bindings[n];
    binding.pitched = calls.arrays[n].pitched;
    binding.order = calls.arrays[n].order;
    if (!binding.order.empty()) known.orders[binding.buffer] = binding.order;
  }
  for (ir::Argument& argument : plan.signature.arguments)
    argument.shape = ir::substitute(argument.shape, known.sizes);
  plan.signature.requirements.clear();  // a call has met them before it is classified
  std::unordered_map<ir::Buffer, ir::Buffer> replaced;
  plan = ir::specialised(std::move(plan), known, replaced);
  for (dsl::TensorRecord& record : state.tensors) {
    if (const auto found = replaced.find(record.tensor.buffer()); found != replaced.end())
      record.tensor = Tensor(found->second);
  }
  Schedule narrowed = *this;
  narrowed.state_ = std::make_shared<dsl::ScheduleState>(std::move(state));
  return narrowed;
}

}  // namespace lanewise
