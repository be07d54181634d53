#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "targets/runtime/kernel.h"

namespace lanewise {

enum class TrialStatus : uint8_t {
  timed,
  illegal,  // the schedule, the target or the driver refused it
  pruned,   // its report shows that it cannot be fast
  wrong,    // its result differs from that of the plain schedule
};
std::string_view name_of(TrialStatus status);

namespace targets {

/// How far a result may be from the expected one.
struct Tolerance {
  double relative = 0;  // to the size of the expected element, plus that of a typical one
  double outliers = 0;  // the share of the elements that may be further off
};

/// All that another process needs to judge candidates.
struct Workload {
  Kernel reference;
  std::vector<Extents> shapes;              // one for each argument
  std::map<size_t, CallArgument> examples;  // by position
  Tolerance tolerance;
  uint64_t seed = 0;
};

struct Outcome {
  TrialStatus status = TrialStatus::timed;
  double seconds = 0;
  std::string reason;
};

/// Kernels that are checked, and then timed in turns.
struct Heat {
  std::vector<Kernel> kernels;
  double patience = 0;  // how long to go on taking turns, in seconds
};
/// For each heat, the outcome of each kernel; none for a heat that did not start in time.
using Outcomes = std::vector<std::vector<Outcome>>;
using ShouldStop = std::function<bool()>;
/// Does on other devices what Bench::run does.
using RemoteBench = std::function<Outcomes(const Workload&, const std::vector<Heat>&, const ShouldStop&)>;

/// Scratch arguments on the reference kernel's device, and the results that they should give.
class Bench {
 public:
  explicit Bench(Workload workload);

  /// Loads the kernels on up to `threads` threads, and then runs the heats one after another. The first one
  /// always starts.
  Outcomes run(const std::vector<Heat>& heats, int threads, const ShouldStop& should_stop);

 private:
  struct Output {
    size_t position;
    Array expected;
    double typical = 0;  // the size of an element
  };

  [[nodiscard]] std::vector<std::function<void()>> preparations() const;
  void make_expected();
  /// Fills the inputs and runs the reference. Returns the share of its results that are finite.
  double run_reference(bool positive);
  std::vector<Outcome> run(const Heat& heat);
  [[nodiscard]] Outcome check(const Kernel& kernel) const;

  Workload workload_;
  Device device_;
  std::vector<Array> arrays_;
  std::vector<CallArgument> arguments_, reference_arguments_;
  std::vector<Output> outputs_;
  bool has_expected_ = false;
  double best_seconds_ = std::numeric_limits<double>::infinity();  // clear losers to it get few runs
};

}  // namespace targets
}  // namespace lanewise
