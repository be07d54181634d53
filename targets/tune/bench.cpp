#include "targets/tune/bench.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "ir/support/interrupt.h"
#include "targets/runtime/timer.h"
#include "targets/tune/array_tools.h"
#include "targets/tune/interrupt.h"
#include "targets/tune/parallel.h"
#include "targets/tune/stopwatch.h"

namespace lanewise {

std::string_view name_of(TrialStatus status) {
  constexpr auto names = std::to_array<std::string_view>({"timed", "illegal", "pruned", "wrong"});
  return names[static_cast<size_t>(status)];
}

namespace targets {
namespace {

using Role = ArgumentInfo::Role;

constexpr double clearly_slower = 1.25;
constexpr double least_finite_share = 0.75;
constexpr double turn_seconds = 1e-3;
constexpr int most_runs_in_a_turn = 5;
constexpr size_t most_turns = 25;

/// Away from zero, so that dividing by an element is tame.
ValueRange input_range(DType type, bool positive) {
  if (is_float(type)) return {0.25, 1, !positive};
  return {0, type == bool_ ? 2.0 : 128.0, !positive && (type == i8 || type == i16)};
}

/// Unlike any right result, so that an element that is left unwritten shows.
ValueRange stale_range(DType type) {
  return is_float(type) ? ValueRange{3e4, 6e4, true} : input_range(type, true);
}

CallArgument usual_scalar(DType type) {
  if (type == bool_) return true;
  return is_float(type) ? CallArgument(0.75) : CallArgument(3);
}

constinit std::atomic<bool> is_timing = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_timing = false; });

/// Benches that share a process must not time each other's work. Unlike a mutex, this can be waited for with
/// an eye on Ctrl-C, and a forked child finds it free.
struct TimingTurn {
  TimingTurn() {
    while (is_timing.exchange(true)) {
      InterruptScope::check();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  TimingTurn(const TimingTurn&) = delete;
  TimingTurn& operator=(const TimingTurn&) = delete;
  ~TimingTurn() { is_timing = false; }
};

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace

Bench::Bench(Workload workload)
    : workload_(std::move(workload)), device_(workload_.reference.default_device()) {
  const std::vector<ArgumentInfo>& declared = workload_.reference.arguments();
  for (size_t n = 0; n < declared.size(); ++n) {
    const auto example = workload_.examples.find(n);
    const bool has_example = example != workload_.examples.end();
    if (declared[n].role == Role::scalar) {
      arguments_.push_back(has_example ? example->second : usual_scalar(declared[n].dtype));
      continue;
    }
    const Array& array = arrays_.emplace_back(workload_.shapes[n], declared[n].dtype, device_);
    arguments_.emplace_back(array);
    if (has_example) array.copy_from(*example->second.array());
    if (declared[n].role == Role::output)
      outputs_.push_back({n, Array(workload_.shapes[n], declared[n].dtype, device_)});
  }
  reference_arguments_ = arguments_;
  for (const Output& output : outputs_) reference_arguments_[output.position] = output.expected;
}

std::vector<std::function<void()>> Bench::preparations() const {
  std::vector<std::function<void()>> jobs = {[this] { workload_.reference.prepare(reference_arguments_); }};
  std::set<std::pair<ArrayTool, DType>> tools;
  for (const Array& array : arrays_) tools.emplace(ArrayTool::fill, array.view().dtype);
  for (const Output& output : outputs_) {
    tools.emplace(ArrayTool::compare, output.expected.view().dtype);
    tools.emplace(ArrayTool::survey, output.expected.view().dtype);
  }
  for (const auto& tool : tools)
    jobs.emplace_back([this, tool] { prepare(tool.first, tool.second, device_); });
  return jobs;
}

double Bench::run_reference(bool positive) {
  const std::vector<ArgumentInfo>& declared = workload_.reference.arguments();
  for (size_t n = 0; n < declared.size(); ++n) {
    if (declared[n].role != Role::input || workload_.examples.contains(n)) continue;
    fill(*arguments_[n].array(), input_range(declared[n].dtype, positive),
         workload_.seed * declared.size() + n);
  }
  workload_.reference.call(reference_arguments_);
  double finite_share = 1;
  for (Output& output : outputs_) {
    const Survey found = survey(output.expected.view());
    output.typical = found.root_mean_square;
    finite_share = std::min(finite_share, found.finite_share);
  }
  return finite_share;
}

/// Data of both signs shows the most mistakes, but a result that is mostly NaN shows none.
void Bench::make_expected() {
  if (const double signed_share = run_reference(false); signed_share < least_finite_share) {
    if (run_reference(true) < signed_share) run_reference(false);
  }
  has_expected_ = true;
}

Outcome Bench::check(const Kernel& kernel) const {
  for (const Output& output : outputs_) {
    const ArrayView& array = *arguments_[output.position].array();
    fill(array, stale_range(array.dtype), ~workload_.seed);
  }
  try {
    kernel.call(arguments_);
  } catch (const Error& error) {
    return {.status = TrialStatus::illegal, .reason = error.what()};
  }
  const auto [relative, outliers] = workload_.tolerance;
  for (const Output& output : outputs_) {
    const ArrayView& expected = output.expected.view();
    const int64_t count =
        count_differences(*arguments_[output.position].array(), expected, relative, output.typical);
    if (static_cast<double>(count) <= outliers * static_cast<double>(expected.size())) continue;
    return {.status = TrialStatus::wrong,
            .reason =
                fmt::format("{} of the {} elements of {} differ from a plain schedule's, at tolerance {:.2g}",
                            count, expected.size(), kernel.arguments()[output.position].name, relative)};
  }
  return {};
}

std::vector<Outcome> Bench::run(const Heat& heat) {
  std::vector<Outcome> outcomes;
  for (const Kernel& kernel : heat.kernels) outcomes.push_back(check(kernel));
  std::vector<std::vector<double>> times(outcomes.size());
  const size_t least_turns = outcomes.size() > 1 ? 2 : 1;
  const Stopwatch stopwatch;
  for (size_t turn = 0; turn < 2 || (turn < most_turns && stopwatch.seconds() < heat.patience); ++turn) {
    for (size_t n = 0; n < outcomes.size(); ++n) {
      Outcome& outcome = outcomes[n];
      const bool has_lost = outcome.seconds > clearly_slower * best_seconds_ && turn >= least_turns;
      if (outcome.status != TrialStatus::timed || has_lost) continue;
      const double runs =
          turn == 0 ? 1 : std::clamp<double>(turn_seconds / outcome.seconds, 1, most_runs_in_a_turn);
      const TimerOptions options = {
          .warmup = 0, .repeats = static_cast<int>(runs), .flush_cache = info_of(device_).is_gpu};
      times[n].push_back(measure(device_, [&] { heat.kernels[n].call(arguments_); }, options).median);
      outcome.seconds = median_of(times[n]);
    }
  }
  for (const Outcome& outcome : outcomes) {
    if (outcome.status == TrialStatus::timed) best_seconds_ = std::min(best_seconds_, outcome.seconds);
  }
  return outcomes;
}

Outcomes Bench::run(const std::vector<Heat>& heats, int threads, const ShouldStop& should_stop) {
  std::vector<std::function<void()>> jobs;
  if (!has_expected_) jobs = preparations();
  for (const Heat& heat : heats) {
    for (const Kernel& kernel : heat.kernels) {
      jobs.emplace_back([&] {
        try {
          kernel.prepare(arguments_);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its call fails too, and gives the reason
        }
      });
    }
  }
  run_in_parallel(jobs.size(), threads, [&](size_t n) { jobs[n](); }, should_stop);

  Outcomes outcomes(heats.size());
  try {
    const TimingTurn turn;
    if (!has_expected_) make_expected();
    for (size_t n = 0; n < heats.size() && (n == 0 || !should_stop()); ++n) outcomes[n] = run(heats[n]);
  } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): the heats that have finished still count
  }
  return outcomes;
}

}  // namespace targets
}  // namespace lanewise
