#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

#include "dsl/schedule/schedule.h"
#include "targets/runtime/call_argument.h"

namespace lanewise {

struct SimulateOptions {
  /// Whose lowering and wave size to check. It needs no device if `build` needs none.
  std::string target = "host";
  /// Takes each line of a debug_print, without its newline. By default they go to standard output.
  std::function<void(std::string_view)> print;
};

/// Runs a schedule on host arrays, thread by thread, as a call of the built kernel would: with the same
/// checks of the arguments, and the same variant. Throws SimulationError for a race, a divergent barrier, a
/// bad access, or an output that is uninitialised or never written.
void simulate(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options = {});

template <class... Passed>
  requires(std::constructible_from<CallArgument, Passed&> && ...)
void simulate(const Schedule& schedule, Passed&&... arguments) {
  const std::array<CallArgument, sizeof...(Passed)> all{CallArgument(arguments)...};
  simulate(schedule, CallArguments(all));
}

}  // namespace lanewise
