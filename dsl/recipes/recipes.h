#pragma once

#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "dsl/recipes/knobs.h"
#include "dsl/schedule/schedule.h"
#include "ir/machine.h"

namespace lanewise::dsl {

/// Why a stage has a plainer schedule than its structure called for.
struct Fallback {
  std::string stage, reason;
  bool operator==(const Fallback&) const = default;
};
/// Leaves out the error's advice, which is for someone who wrote the schedule.
Fallback fallback_for(const std::string& stage, const std::exception& error);

struct RecipeOptions {
  Precision precision = Precision::exact;
  /// If given, it sees the schedule after each recipe, and throws BuildError to have a plainer one.
  std::function<void(const Schedule&)> check;
  std::vector<Fallback>* fallbacks = nullptr;  // if given, gets one for each recipe that was given up
};

/// The first thing that recipes do: long reductions that would run serially get stages of their own.
void extract_reductions(Schedule& schedule);

/// `schedule`, with a recipe applied to each stage that no step has touched.
Schedule apply_recipes(Schedule schedule, const Machine& machine, Knobs& knobs,
                       const RecipeOptions& options = {});
/// The same, with every knob at its default.
Schedule apply_recipes(Schedule schedule, const Machine& machine, const RecipeOptions& options = {});

}  // namespace lanewise::dsl
