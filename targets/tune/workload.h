#pragma once

#include "targets/build/target.h"
#include "targets/tune/tune.h"

namespace lanewise::targets {

/// The value of each of the signature's sizes, from `options.sizes` and the shapes of the examples. Throws
/// CallError for a size that is missing or unknown, or that the computes cannot have.
std::vector<int64_t> size_values(const ir::Signature& signature, const TuneOptions& options);

/// What candidates for the computes of `schedule` are judged on. Its reference kernel is their plain
/// schedule.
Workload make_workload(const Schedule& schedule, const Target& target, const TuneOptions& options);

}  // namespace lanewise::targets
