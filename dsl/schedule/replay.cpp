#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "dsl/schedule/primitive_table.h"
#include "dsl/schedule/state.h"
#include "ir/support/error.h"

namespace lanewise {
namespace {

template <class Record>
const Record& record_of(const std::vector<Record>& records, const Trace::Ref& ref) {
  if (ref.id < 0 || ref.id >= std::ssize(records))
    throw ScheduleError(fmt::format("there is no {} at that point", ref.name));
  return records[ref.id];
}

std::string outline(const Trace& trace) {
  std::vector<std::string> stages;
  for (const Trace::Stage& stage : trace.stages)
    stages.push_back(fmt::format("{} with {} loops", stage.tensor.name, stage.loops.size()));
  return fmt::format("{} tensors, and the stages {}", trace.tensors.size(), fmt::join(stages, ", "));
}

}  // namespace

void Schedule::replay(const Trace& trace) {
  const Trace& own = state_->trace;
  const auto matches = [](const Trace::Stage& a, const Trace::Stage& b) {
    return a.tensor.id == b.tensor.id && a.loops.size() == b.loops.size();
  };
  if (own.tensors.size() != trace.tensors.size() || !std::ranges::equal(own.stages, trace.stages, matches)) {
    throw ScheduleError(
        fmt::format("replay: the trace is for {}; this schedule has {}", outline(trace), outline(own)));
  }
  if (!own.steps.empty())
    throw ScheduleError("replay: this schedule already has steps; replay onto a new one");
  Schedule result = *this;
  for (size_t n = 0; n < trace.steps.size(); ++n) {
    try {
      dsl::ReplayedStep step = {trace.steps[n], result};
      for (const Trace::Ref& ref : step.tensors)
        step.on_tensors.push_back(record_of(result.state_->tensors, ref).tensor);
      for (const Trace::Ref& ref : step.loops)
        step.on_loops.push_back(record_of(result.state_->loops, ref).handle);
      const dsl::Primitive* primitive = dsl::primitive_of(step);
      if (primitive == nullptr) {
        throw ScheduleError(fmt::format("{:?} with {} tensors and {} loops is not a primitive",
                                        step.primitive, step.tensors.size(), step.loops.size()));
      }
      primitive->replay(step);
    } catch (const ScheduleError& error) {
      throw ScheduleError(fmt::format("replay: step {}: {}", n + 1, error.what()));
    }
  }
  *this = std::move(result);
}

}  // namespace lanewise
