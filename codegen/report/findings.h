#pragma once

#include <algorithm>
#include <vector>

#include "codegen/report/sampler.h"

namespace lanewise::codegen::report {

/// All that is known about one launch.
struct Evidence {
  const ir::Launch& launch;
  const Machine& machine;
  const HostValues& values;
  const LaunchReport& usage;
  std::span<const SampledAccess> accesses;
  std::span<const RecomputationReport> recomputations;
};

/// The least times that a launch's arithmetic, its traffic and its issue slots allow. A machine without rates
/// of its own gets those of a middling GPU.
struct Floors {
  double compute = 0, memory = 0, issue = 0;
  [[nodiscard]] double seconds() const { return std::max({compute, memory, issue}); }
};
Floors floors_of(const Usage& usage, const Machine& machine);

/// What is worth fixing. Severities are in seconds here.
std::vector<Finding> findings_of(const Evidence& evidence);

}  // namespace lanewise::codegen::report
