#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets/build/build.h"
#include "targets/tune/bench.h"
#include "targets/tune/search.h"

namespace lanewise {

/// A value for each run-time size, by name.

/// What became of one candidate.
struct Trial {
  using Status = TrialStatus;
  Settings settings;
  Status status = Status::timed;
  std::optional<double> seconds;  // of one run, if it was timed
  std::string reason;             // if it was not
  double elapsed = 0;             // since tuning began

  [[nodiscard]] std::string str() const;
};

/// Writes a line to the standard error stream.
void print_to_stderr(std::string_view line);

struct TuneOptions {
  Sizes sizes;
  double budget = 60;             // in seconds; the defaults are measured whatever it is
  std::filesystem::path records;  // a file to add the winner to, if not empty
  /// Host arrays to copy, or scalars, by name, for inputs that random data would not do justice to.
  std::map<std::string, CallArgument> examples;
  std::optional<double> tolerance;  // relative; by default it follows from the narrowest type computed in
  int threads = 0;                  // that compile; by default one for each core
  uint64_t seed = 0;
  Precision precision = Precision::exact;  // what the recipes may do to f32 products

  // These are called on the calling thread, and the first three may be empty.
  std::function<void(std::string_view line)> progress = print_to_stderr;
  std::function<void(const Trial&)> on_trial;
  std::function<bool()> is_interrupted;  // if empty, whether Ctrl-C was pressed
  /// Checks and times candidates somewhere other than on the target's device here.
  targets::RemoteBench remote;
};

struct TuneResult {
  enum class Ending : uint8_t { exhausted, budget, interrupted };

  Kernel kernel;
  Schedule schedule;
  Settings settings;
  double seconds = 0;
  std::optional<double> default_seconds;  // timed beside the winner; open if the defaults were skipped
  std::vector<Trial> trials;
  Ending ending = Ending::exhausted;

  [[nodiscard]] std::string str() const;
};

std::string_view name_of(TuneResult::Ending ending);
std::ostream& operator<<(std::ostream& out, const TuneResult& result);

/// Finds the fastest schedule that `function` makes, on data of its own. Stages that the function leaves
/// untouched get recipes, whose knobs are searched too. The function is called on the calling thread alone.
/// Throws BuildError if no candidate runs and gives the right result.
TuneResult tune(const ScheduleFunction& function, std::string_view target, const TuneOptions& options = {});
TuneResult tune(const Schedule& schedule, std::string_view target, const TuneOptions& options = {});
TuneResult tune(const Arguments& arguments, std::string_view target, const TuneOptions& options = {});

/// The fastest schedule that `records` holds for the computes of `unscheduled` on `target`. Of those tuned at
/// several run-time sizes, it takes the nearest to `sizes`, or else the largest. One that multiplies
/// inexactly needs that precision in `options`. Throws Error if the file is missing, or is not a records
/// file.
std::optional<Schedule> recorded_schedule(const Schedule& unscheduled, std::string_view target,
                                          const std::filesystem::path& records, const Sizes& sizes = {},
                                          const BuildOptions& options = {});
/// Builds that schedule, or the recipes' own if there is none.
Kernel build(const Schedule& unscheduled, std::string_view target, const std::filesystem::path& records,
             const BuildOptions& options = {});
Kernel build(const Arguments& arguments, std::string_view target, const std::filesystem::path& records,
             const BuildOptions& options = {});

}  // namespace lanewise
