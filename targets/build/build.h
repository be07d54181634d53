#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dsl/recipes/knobs.h"
#include "dsl/schedule/schedule.h"
#include "ir/machine.h"
#include "targets/runtime/kernel.h"

// A target is "cuda", "rocm" or "opencl" for the current device; "cuda:1" or "opencl:1" for a numbered one;
// "cuda:sm_90", "rocm:gfx900" or "opencl:intel", which need no device; "host"; or "host:gfx942", which runs
// that machine's lowering on the CPU. An unknown or missing one is a BuildError.
namespace lanewise {

/// The best device present, or else "host".
std::string best_target();
/// Every target that builds with no device.
std::vector<std::string> target_names();
/// The machine that a target's kernels are lowered for.
Machine machine_of(std::string_view target);

struct BuildOptions {
  /// What recipes may do to f32 products, to put them on matrix instructions.
  Precision precision = Precision::exact;
  /// As in ScheduleOptions, for a list of arguments. A schedule has its own.
  std::vector<std::pair<Tensor, Tensor>> in_place;
  /// Typical values of run-time sizes. Any others still work.
  Sizes sizes;
};

/// Stages that no step has touched get a recipe.
Kernel build(const Schedule& schedule, std::string_view target, const BuildOptions& options = {});
Kernel build(const Arguments& arguments, std::string_view target, const BuildOptions& options = {});
/// The schedule that `build(arguments, target)` uses.
Schedule auto_schedule(const Arguments& arguments, std::string_view target, const BuildOptions& options = {});
/// The same recipes, with their choices taken from `knobs`, which then tells what they asked for.
Schedule auto_schedule(const Arguments& arguments, std::string_view target, Knobs& knobs,
                       const BuildOptions& options = {});

}  // namespace lanewise
