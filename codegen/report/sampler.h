#pragma once

#include <unordered_map>
#include <vector>

#include "codegen/report/report.h"

namespace lanewise::codegen::report {

/// The values of the host's variables: sizes and strides.
using HostValues = std::unordered_map<ir::Expr, int64_t>;
/// Takes any other variable as 0.
int64_t host_value(const ir::Expr& index, const HostValues& values);

/// A request that is merely misaligned does better than this.
inline constexpr double poor_efficiency = 0.55;

struct SampledAccess : AccessReport {
  ir::Buffer source;
  double used_bytes = 0;  // over all requests
};

struct Sample {
  std::vector<SampledAccess> accesses;  // in program order
  double operations = 0;
  int barriers_per_trip = 0;
  double f64_operations = 0;  // a part of `operations`
  double matrix_operations = 0;
  double matrix_work = 0;  // the same, weighted by the width of their operands against f16
};

/// Follows the addresses of one block's worth of waves through a launch, cutting long loops short, so that
/// its time does not depend on the size of the problem. `cache_bytes` is what one wave can keep in the
/// first-level cache.
Sample sample(const ir::Launch& launch, const Machine& machine, const HostValues& values,
              int64_t cache_bytes);

}  // namespace lanewise::codegen::report
