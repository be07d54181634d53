#pragma once

#include <source_location>
#include <stdexcept>
#include <string_view>

namespace lanewise {

/// The base of everything that Lanewise throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// A tensor or an expression has no meaning.
struct DefinitionError : Error {
  using Error::Error;
};
/// A schedule step was refused. The schedule is left as it was.
struct ScheduleError : Error {
  using Error::Error;
};
/// The target cannot run the schedule, or is itself unknown or missing.
struct BuildError : Error {
  using Error::Error;
};
/// The arguments of a call do not fit the kernel, or the driver failed.
struct CallError : Error {
  using Error::Error;
};
/// The interpreter found a race, a divergent barrier or a bad access.
struct SimulationError : Error {
  using Error::Error;
};
/// A bug in Lanewise, never the user's mistake.
struct InternalError : Error {
  using Error::Error;
};

namespace ir {

[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

inline void invariant(bool holds, std::string_view what,
                      std::source_location where = std::source_location::current()) {
  if (!holds) internal_error(what, where);
}

}  // namespace ir
}  // namespace lanewise
