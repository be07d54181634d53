#pragma once

#include <cstdint>
#include <vector>

#include "ir/plan/plan.h"

namespace lanewise::testing {

/// A tensor in row-major order, or a scalar as one element.
using Elements = std::vector<ir::Scalar>;

struct Reference {
  std::vector<Elements> arguments;
  /// No float was large or fine enough to round, so any order of evaluation gives these very values.
  bool exact = true;
};

/// Evaluates the computes of a plan as they were defined, element by element, with no stages or lowering.
/// `arguments` has an entry for each argument; those of the outputs are replaced.
Reference evaluate_definition(const ir::Plan& plan, const std::vector<int64_t>& sizes,
                              std::vector<Elements> arguments);

}  // namespace lanewise::testing
