#pragma once

#include <span>
#include <string>
#include <string_view>

#include "dsl/schedule/schedule.h"

namespace lanewise::dsl {

/// A step of a trace, with its numbers looked up in the schedule that replays it.
struct ReplayedStep : Trace::Step {
  Schedule& s;
  std::vector<Tensor> on_tensors;
  std::vector<Loop> on_loops;
};

/// All that traces know of a primitive.
struct Primitive {
  static constexpr int any_count = -1;

  std::string_view name;  // of its method, in both languages
  int tensors = 0, loops = 0;
  void (*replay)(const ReplayedStep& step) = nullptr;
  /// What follows its tensors and loops in a call from Python.
  std::string (*python_options)(const Trace::Step& step) = [](const Trace::Step&) { return std::string(); };
};

/// Null unless a primitive has the step's name, and takes as many tensors and loops.
const Primitive* primitive_of(const Trace::Step& step);

}  // namespace lanewise::dsl
