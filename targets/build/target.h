#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ir/machine.h"
#include "ir/program.h"
#include "targets/compiled.h"
#include "targets/cuda/compile.h"
#include "targets/rocm/compile.h"
#include "targets/runtime/device.h"

namespace lanewise {
class Kernel;
class Schedule;
}  // namespace lanewise

namespace lanewise::targets {

/// What a target string means here and now.
struct Target {
  std::string name;  // with its architecture
  DeviceKind kind = DeviceKind::host;
  Machine machine;
  std::optional<Device> device;  // where calls with host arrays run, if not on the current device
  bool has_size_classes = true;  // false for a CPU, where compiling again would take longer than it saves
  cuda::Options cuda;
  rocm::Options rocm;
};

/// Throws BuildError, saying what is missing or what the choices are.
Target find_target(std::string_view text);
/// Runs the target's back end.
Compiled compile(const ir::Program& program, const Target& target);
/// Builds a schedule as it stands, with no recipe.
Kernel make_kernel(const Schedule& complete, const Target& target);
/// Builds `chosen`, or what recipes make of `given` where that is open or does not fit.
Kernel make_kernel(const Schedule& given, const std::optional<Schedule>& chosen, const Target& target,
                   Precision precision);

}  // namespace lanewise::targets
