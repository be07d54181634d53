#include "dsl/schedule/schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ostream>

#include "dsl/schedule/edit.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"

namespace lanewise {

Schedule::Schedule(const Arguments& arguments, const ScheduleOptions& options)
    : state_(std::make_shared<dsl::ScheduleState>(
          ir::with_large_stack([&] { return dsl::initial_state(arguments, options); }))),
      initial_(state_) {}

std::vector<Loop> Schedule::loops(const Tensor& tensor) const {
  try {
    std::vector<Loop> handles;
    for (const ir::PlannedLoop& loop : plan().stages[dsl::find_stage(*state_, tensor)].loops) {
      handles.push_back(state_->loops[loop.id].handle);
    }
    return handles;
  } catch (const ir::Refusal& refusal) {
    throw ScheduleError(fmt::format("loops({}): {}", tensor.name(), refusal.what()));
  }
}

std::vector<Tensor> Schedule::tensors() const {
  std::vector<Tensor> result;
  for (const dsl::TensorRecord& record : state_->tensors) result.push_back(record.tensor);
  return result;
}

std::vector<Tensor> Schedule::stages() const {
  std::vector<Tensor> result;
  for (const ir::Stage& stage : plan().stages) result.emplace_back(stage.results[0].buffer);
  return result;
}

std::string Schedule::str() const {
  return ir::with_large_stack([&] { return ir::to_string(plan()); });
}

const Trace& Schedule::trace() const { return state_->trace; }

Schedule Schedule::unscheduled() const {
  Schedule fresh = *this;
  fresh.state_ = initial_;
  return fresh;
}

const ir::Plan& Schedule::plan() const { return state_->plan; }

void Schedule::check_count(const std::vector<Loop>& loops, size_t count, const std::string& owner) {
  if (loops.size() == count) return;
  std::vector<std::string> names;
  for (const Loop& loop : loops) names.push_back(loop.name);
  throw ScheduleError(
      fmt::format("{} has {} loops ({}), not {}", owner, loops.size(), fmt::join(names, ", "), count));
}

std::ostream& operator<<(std::ostream& out, const Schedule& schedule) { return out << schedule.str(); }

}  // namespace lanewise
