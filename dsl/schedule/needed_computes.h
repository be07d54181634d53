#pragma once

#include <vector>

#include "ir/plan/plan.h"

namespace lanewise::dsl {

struct NeededComputes {
  /// The tensors of each definition, producers first. What changes with the step of a repetition stands
  /// between its states and its results, and all else before them.
  std::vector<std::vector<ir::Buffer>> tuples;
  std::vector<ir::Repetition> repetitions;
};

/// What the outputs among `arguments` need. Throws DefinitionError.
NeededComputes computes_for(const std::vector<ir::Binding>& arguments);

}  // namespace lanewise::dsl
