#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dsl/recipes/knobs.h"
#include "dsl/schedule/schedule.h"

namespace lanewise {

/// Makes a schedule from the choices in its knobs. It throws Error for choices that are illegal.
using ScheduleFunction = std::function<Schedule(Knobs&)>;

namespace targets {

struct Candidate {
  Settings settings;  // for each knob that was asked for
  Settings changed;   // those of them that are not the default
  Schedule schedule;
};

struct SearchOptions {
  size_t batch = 4;  // how many candidates are measured at once
  uint64_t seed = 0;
  std::vector<Settings> starts;  // tried right after the defaults
  /// The time of each candidate, or nothing for one that is of no use.
  std::function<std::vector<std::optional<double>>(const std::vector<Candidate>&)> measure;
  /// Told of each choice for which the function threw Error.
  std::function<void(const Settings&, const std::string& reason)> refused = [](auto&&...) {};
  /// Asked before each candidate but the first.
  std::function<bool()> should_stop = [] { return false; };
};

/// Measures the defaults, then the most promising changes of one knob to the fastest schedules so far, with a
/// few longer jumps. No trace is measured twice. Returns true if it has tried every choice.
bool search(const ScheduleFunction& function, const SearchOptions& options);

}  // namespace targets
}  // namespace lanewise
