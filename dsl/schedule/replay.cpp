#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "dsl/schedule/state.h"
#include "ir/support/error.h"

namespace lanewise {
namespace {

using Step = Trace::Step;

[[noreturn]] void refuse_word(const Step& step) {
  throw ScheduleError(fmt::format("{} does not take {:?}", step.primitive, step.word));
}

/// The value among the first `count` whose name is the step's word.
template <class Enum>
Enum named(const Step& step, int count) {
  for (int n = 0; n < count; ++n) {
    if (name_of(static_cast<Enum>(n)) == step.word) return static_cast<Enum>(n);
  }
  refuse_word(step);
}

SharedLayout layout_of(const Step& step) {
  if (step.word == "padded") return padded(step.layout_elements);
  if (step.word == "swizzled") return swizzled(step.layout_elements);
  if (step.word == "plain") return plain;
  if (!step.word.empty()) refuse_word(step);
  return {};
}

std::vector<int> small_numbers(const Step& step) {
  std::vector<int> numbers;
  for (const int64_t number : step.numbers) {
    if (!std::in_range<int>(number))
      throw ScheduleError(fmt::format("{} does not take {}", step.primitive, number));
    numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

void apply_step(Schedule& s, const Step& step, const std::vector<Tensor>& tensors,
                const std::vector<Loop>& loops) {
  const auto is = [&](std::string_view primitive, size_t tensor_count, size_t loop_count) {
    return step.primitive == primitive && tensors.size() == tensor_count && loops.size() == loop_count;
  };
  const auto scope = [&] { return step.word.empty() ? std::nullopt : std::optional(named<Space>(step, 3)); };
  if (is("split", 0, 1)) return static_cast<void>(s.split(loops[0], step.numbers));
  if (is("fuse", 0, loops.size())) return static_cast<void>(s.fuse(loops));
  if (is("reorder", 0, loops.size())) return s.reorder(loops);
  if (is("reverse", 0, 1)) return s.reverse(loops[0]);
  if (is("unroll", 0, 1)) return s.unroll(loops[0]);
  if (is("vectorize", 0, 1)) return s.vectorize(loops[0]);
  if (is("bind_thread", 0, 1)) return s.bind_thread(loops[0], named<ThreadAxis>(step, 9));
  if (is("persistent", 0, 1) && step.numbers.size() == 1)
    return s.persistent(loops[0], {small_numbers(step)[0]});
  if (is("tensorize", 0, 1)) return s.tensorize(loops[0], {named<Precision>(step, 3)});
  if (is("pipeline", 0, 1) && step.numbers.size() == 1) return s.pipeline(loops[0], small_numbers(step)[0]);
  if (is("cache_shared", 1, 1)) {
    return static_cast<void>(
        s.cache_shared(tensors[0], loops[0], {small_numbers(step), layout_of(step), step.slide}));
  }
  if (is("cache_local", 1, 1)) return static_cast<void>(s.cache_local(tensors[0], loops[0], {step.slide}));
  if (is("cache_write", 1, 1)) return s.cache_write(tensors[0], loops[0], {scope().value_or(local)});
  if (is("compute_at", 1, 1)) return s.compute_at(tensors[0], loops[0], {scope(), step.slide});
  if (is("compute_inline", 1, 0)) return s.compute_inline(tensors[0]);
  if (is("reverse_compute_at", 1, 1)) return s.reverse_compute_at(tensors[0], loops[0]);
  if (is("reverse_compute_inline", 1, 0)) return s.reverse_compute_inline(tensors[0]);
  if (is("rfactor", 1, 1)) return static_cast<void>(s.rfactor(loops[0]));
  if (is("extract_reduction", 1, 0) && step.numbers.size() == 1)
    return static_cast<void>(s.extract_reduction(tensors[0], small_numbers(step)[0]));
  throw ScheduleError(fmt::format("{:?} with {} tensors and {} loops is not a primitive", step.primitive,
                                  tensors.size(), loops.size()));
}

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
      std::vector<Tensor> tensors;
      std::vector<Loop> loops;
      for (const Trace::Ref& ref : trace.steps[n].tensors)
        tensors.push_back(record_of(result.state_->tensors, ref).tensor);
      for (const Trace::Ref& ref : trace.steps[n].loops)
        loops.push_back(record_of(result.state_->loops, ref).handle);
      apply_step(result, trace.steps[n], tensors, loops);
    } catch (const ScheduleError& error) {
      throw ScheduleError(fmt::format("replay: step {}: {}", n + 1, error.what()));
    }
  }
  *this = std::move(result);
}

}  // namespace lanewise
