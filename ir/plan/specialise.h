#pragma once

#include "ir/plan/plan.h"
#include "ir/visit.h"

namespace lanewise::ir {

/// What is known of the calls that a plan will serve.
struct Specialisation {
  Substitution sizes;
  /// Arguments whose dimensions lie in memory in this order. The stage of an output follows it.
  std::unordered_map<Buffer, std::vector<int>> orders;
};

/// The plan on new buffers, which are added to `replaced`. Its signature stays as it is.
Plan specialised(Plan plan, const Specialisation& known, std::unordered_map<Buffer, Buffer>& replaced);

}  // namespace lanewise::ir
