#include "targets/tune/tune.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/support/files.h"
#include "ir/support/interrupt.h"
#include "ir/support/large_stack.h"
#include "targets/build/completion.h"
#include "targets/tune/fingerprint.h"
#include "targets/tune/flaws.h"
#include "targets/tune/interrupt.h"
#include "targets/tune/parallel.h"
#include "targets/tune/records.h"
#include "targets/tune/stopwatch.h"
#include "targets/tune/workload.h"

namespace lanewise {
namespace targets {
namespace {

constexpr int most_threads = 1024;
constexpr size_t smallest_batch = 4, largest_batch = 32;
constexpr size_t finalist_count = 4;
constexpr double finalist_margin = 1.1;
constexpr double final_share = 0.04, longest_final = 1;  // of the budget, and in seconds
constexpr double quiet_seconds = 2;                      // between two lines of progress, at most

void check(const TuneOptions& options) {
  if (!(options.budget >= 0))
    throw CallError(fmt::format("tune: the budget must be 0 or more seconds, not {}", options.budget));
  if (options.tolerance && !(*options.tolerance >= 0 && *options.tolerance <= 1))
    throw CallError(fmt::format("tune: the tolerance must be from 0 to 1, not {}", *options.tolerance));
  if (options.threads < 0 || options.threads > most_threads)
    throw CallError(fmt::format("tune: threads must be from 0 to {}, not {}", most_threads, options.threads));
}

/// A candidate on its way to a time.
struct Entrant {
  Candidate candidate;
  std::optional<Kernel> kernel;
  std::optional<Outcome> outcome;  // open until it is timed or skipped
  size_t trial = 0;

  [[nodiscard]] bool is_default() const { return candidate.changed.empty(); }
  [[nodiscard]] bool is_timed() const { return outcome && outcome->status == TrialStatus::timed; }
  [[nodiscard]] double seconds() const { return outcome.value_or(Outcome{}).seconds; }
  [[nodiscard]] const Kernel& built() const { return kernel.value(); }  // NOLINT(*-unchecked-optional-access)
};

class Tuner {
 public:
  Tuner(const ScheduleFunction& function, std::string_view target, const TuneOptions& options)
      : options_(options),
        target_(find_target(target)),
        given_(function),
        function_([this](Knobs& knobs) { return complete(given_(knobs), knobs); }),
        threads_(options.threads > 0 ? options.threads : available_cores()) {
    if (!options.remote && devices(target_.kind).empty()) {
      throw BuildError(fmt::format("cannot tune for '{}': tuning times kernels, and no {} device is present",
                                   target, name_of(target_.kind)));
    }
    if (!options.is_interrupted) watch_.emplace();
  }

  TuneResult run() {
    const bool is_exhausted = search();
    if (leaders_.empty()) throw BuildError(why_none_won());

    using Ending = TuneResult::Ending;
    const Entrant& winner = leaders_[0];
    const auto defaults = std::ranges::find_if(leaders_, &Entrant::is_default);
    TuneResult result = {
        .kernel = kernel_for_any_call(winner),
        .schedule = winner.candidate.schedule,
        .settings = settings_of(winner.candidate),
        .seconds = winner.seconds(),
        .default_seconds = defaults != leaders_.end() ? std::optional(defaults->seconds()) : std::nullopt,
        .trials = std::move(trials_),
        .ending = is_interrupted_                 ? Ending::interrupted
                  : is_exhausted && !has_dropped_ ? Ending::exhausted
                                                  : Ending::budget};
    if (options_.progress) options_.progress("tuned " + result.str());
    return result;
  }

 private:
  /// Returns whether every choice was tried.
  bool search() try {
    const InterruptScope scope([&] {
      if (is_interrupted()) throw Interrupted();
    });
    const bool is_exhausted = targets::search(
        function_, {.batch = options_.remote ? largest_batch
                                             : std::clamp<size_t>(threads_, smallest_batch, largest_batch),
                    .seed = options_.seed,
                    .starts = recorded_settings(),
                    .measure = [&](const std::vector<Candidate>& batch) { return measure(batch); },
                    .refused =
                        [&](const Settings& settings, const std::string& reason) {
                          log(settings, {.status = TrialStatus::illegal, .reason = reason});
                        },
                    .should_stop = [&] { return is_late(batch_seconds_ / 2); }});
    if (!is_interrupted()) run_final();
    return is_exhausted;
  } catch (const Interrupted&) {
    return false;
  }

  /// A recipe that does not fit is only an illegal trial, unless it is the default: then plainer ones are
  /// tuned.
  Schedule complete(const Schedule& given, Knobs& knobs) {
    const Machine& machine = target_.machine;
    if (!defaults_fit_)
      defaults_fit_ = fits(dsl::apply_recipes(given, machine, {.precision = options_.precision}), machine);
    return *defaults_fit_ ? dsl::apply_recipes(given, machine, knobs, {.precision = options_.precision})
                          : apply_recipes_that_fit(given, machine, knobs, options_.precision);
  }

  /// A trial runs only one variant. For the others, recipes may have to give way.
  [[nodiscard]] Kernel kernel_for_any_call(const Entrant& winner) const {
    const Schedule& chosen = winner.candidate.schedule;
    if (fits(chosen, target_.machine)) return winner.built();
    Knobs knobs(winner.candidate.changed);
    return make_kernel(given_(knobs), chosen, target_, options_.precision);
  }

  bool is_interrupted() {
    is_interrupted_ = is_interrupted_ || (watch_ ? watch_->was_interrupted() : options_.is_interrupted());
    return is_interrupted_;
  }
  [[nodiscard]] double final_seconds() const {
    return std::min(final_share * options_.budget, longest_final);
  }
  /// Whether work that takes `seconds` should no longer be started.
  bool is_late(double seconds = 0) {
    return is_interrupted() || stopwatch_.seconds() + seconds + final_seconds() >= options_.budget;
  }

  /// An earlier winner is a good place to go on from.
  std::vector<Settings> recorded_settings() {
    if (options_.records.empty()) return {};
    touch_records(options_.records);
    std::optional<Schedule> schedule;
    try {
      Knobs defaults;
      schedule = function_(defaults);
    } catch (const Error&) {
      return {};  // the search logs it
    }
    const std::vector<Record> records =
        find_records(options_.records, *schedule, target_, size_values(schedule->plan().signature, options_));
    return records.empty() ? std::vector<Settings>{} : std::vector{records[0].settings};
  }

  void set_up(const Schedule& schedule) {
    const ir::Signature& signature = schedule.plan().signature;
    size_values_ = size_values(signature, options_);
    for (size_t n = 0; n < size_values_.size(); ++n) sizes_[signature.sizes[n]->var->name] = size_values_[n];
    // With no record that the defaults could have matched, nothing has read the file yet.
    if (!options_.records.empty() && !trials_.empty())
      find_records(options_.records, schedule, target_, size_values_);
    workload_ = make_workload(schedule, target_, options_);
    if (!options_.remote) bench_.emplace(*workload_);
  }

  Outcomes run_heats(const std::vector<Heat>& heats, const ShouldStop& should_stop) {
    // NOLINTNEXTLINE(*-unchecked-optional-access): set_up comes before any heat
    return bench_ ? bench_->run(heats, threads_, should_stop)
                  : options_.remote(*workload_, heats, should_stop);
  }

  void compile(Entrant& entrant) const {
    try {
      entrant.kernel = make_kernel(entrant.candidate.schedule, target_);
      const std::string flaw = entrant.is_default() ? "" : flaw_of(*entrant.kernel, sizes_);
      if (!flaw.empty()) entrant.outcome = {.status = TrialStatus::pruned, .reason = flaw};
    } catch (const Error& error) {
      entrant.outcome = {.status = TrialStatus::illegal, .reason = error.what()};
    }
  }

  void time(std::vector<Entrant>& entrants) {
    std::vector<Entrant*> runners;
    std::vector<Heat> heats;
    for (Entrant& entrant : entrants) {
      if (!entrant.kernel || entrant.outcome) continue;
      runners.push_back(&entrant);
      heats.push_back({.kernels = {*entrant.kernel}});
    }
    if (heats.empty()) return;
    // Compiling is most of the cost, so what has been compiled may run a little past the budget.
    const Outcomes outcomes = run_heats(heats, [&] { return is_late(-2 * final_seconds()); });
    for (size_t n = 0; n < runners.size(); ++n) {
      if (!outcomes.at(n).empty()) runners[n]->outcome = outcomes[n][0];
    }
  }

  std::vector<std::optional<double>> measure(const std::vector<Candidate>& batch) {
    const bool is_first = !workload_;
    if (is_first) set_up(batch[0].schedule);
    const Stopwatch stopwatch;
    std::vector<Entrant> entrants;
    for (const Candidate& candidate : batch) entrants.push_back({candidate});
    run_in_parallel(
        entrants.size(), threads_, [&](size_t n) { compile(entrants[n]); }, [&] { return is_late(); });
    time(entrants);
    if (leaders_.empty() && std::ranges::none_of(entrants, &Entrant::is_timed)) {
      for (Entrant& entrant : entrants) {
        if (entrant.outcome && entrant.outcome->status == TrialStatus::pruned) entrant.outcome.reset();
      }
      time(entrants);  // a flawed kernel is better than none
    }

    std::vector<std::optional<double>> times;
    for (Entrant& entrant : entrants) {
      times.push_back(entrant.is_timed() ? std::optional(entrant.seconds()) : std::nullopt);
      has_dropped_ = has_dropped_ || !entrant.outcome;
      if (!entrant.outcome) continue;
      entrant.trial = trials_.size();
      log(entrant.candidate.settings, *entrant.outcome);
      if (!entrant.is_timed()) continue;
      leaders_.push_back(std::move(entrant));
      rank_leaders();
    }
    batch_seconds_ =
        is_first ? stopwatch.seconds() / 2 : stopwatch.seconds();  // the first builds the tools too
    return times;
  }

  /// Keeps the finalists and the defaults, and records a new best.
  void rank_leaders() {
    std::ranges::sort(leaders_, {}, &Entrant::seconds);
    for (size_t n = leaders_.size(); n-- > 0;) {
      const bool is_finalist =
          n < finalist_count && leaders_[n].seconds() <= finalist_margin * leaders_[0].seconds();
      if (!is_finalist && !leaders_[n].is_default())
        leaders_.erase(leaders_.begin() + static_cast<ptrdiff_t>(n));
    }
    if (!options_.records.empty() && !leaders_.empty()) record(leaders_[0]);
  }

  void record(const Entrant& best) {
    const std::pair trial_and_seconds(best.trial, best.seconds());
    if (std::exchange(recorded_, trial_and_seconds) == trial_and_seconds) return;
    append_record(options_.records, {.kernel = best.built().name(),
                                     .computes = fingerprint(best.candidate.schedule),
                                     .sizes = size_values_,
                                     .target = target_.name,
                                     .device = options_.remote ? "" : device_name(target_),
                                     .run = run_name_,
                                     .seconds = best.seconds(),
                                     .settings = best.candidate.settings,
                                     .trace = best.candidate.schedule.trace().to_json()});
  }

  /// The least of many noisy times is partly luck, so the leaders run again, in turns.
  void run_final() {
    if (leaders_.size() < 2) return;
    Heat heat = {.patience = final_seconds()};
    for (const Entrant& leader : leaders_) heat.kernels.push_back(leader.built());
    const std::vector<Outcome> outcomes = run_heats({heat}, [&] { return is_interrupted(); }).at(0);
    for (size_t n = 0; n < outcomes.size(); ++n) {
      leaders_.at(n).outcome = outcomes[n];
      set_outcome(trials_[leaders_[n].trial], outcomes[n]);
    }
    std::erase_if(leaders_, [](const Entrant& leader) { return !leader.is_timed(); });
    rank_leaders();
  }

  static void set_outcome(Trial& trial, const Outcome& outcome) {
    trial.status = outcome.status;
    trial.seconds = outcome.status == TrialStatus::timed ? std::optional(outcome.seconds) : std::nullopt;
    trial.reason = outcome.reason;
  }

  void log(const Settings& settings, const Outcome& outcome) {
    Trial& trial = trials_.emplace_back(Trial{.settings = settings, .elapsed = stopwatch_.seconds()});
    set_outcome(trial, outcome);
    if (options_.on_trial) options_.on_trial(trial);
    const bool is_best = trial.seconds && (leaders_.empty() || outcome.seconds < leaders_[0].seconds());
    const bool is_news =
        is_best || trial.status == TrialStatus::wrong || trial.elapsed > last_line_ + quiet_seconds;
    if (!options_.progress || !is_news) return;
    last_line_ = trial.elapsed;
    options_.progress(fmt::format("{:5.1f} s  trial {:<4} {}{}", trial.elapsed, trials_.size(),
                                  is_best ? "best: " : "", trial.str()));
  }

  /// A knob that is asked for twice may have two defaults, and then only what was changed can be set.
  Settings settings_of(const Candidate& candidate) {
    Knobs knobs(candidate.settings);
    return function_(knobs).trace().str() == candidate.schedule.trace().str() ? candidate.settings
                                                                              : candidate.changed;
  }

  [[nodiscard]] std::string why_none_won() const {
    std::string text = is_interrupted_
                           ? "tune: interrupted before any candidate was timed"
                           : fmt::format("tune: none of {} candidates ran and was right", trials_.size());
    for (const Trial& trial : std::span(trials_).first(std::min<size_t>(trials_.size(), 5)))
      text += "\n  " + trial.str();
    if (std::ranges::count(trials_, TrialStatus::wrong, &Trial::status) > 0)
      text +=
          "\nIf random data makes these computes ill-conditioned, pass `examples`, or a larger `tolerance`.";
    return text;
  }

  const TuneOptions& options_;
  Target target_;
  const ScheduleFunction& given_;
  ScheduleFunction function_;  // with recipes
  std::optional<bool> defaults_fit_;
  int threads_;
  std::string run_name_ = ir::unique_name();
  Stopwatch stopwatch_;
  std::optional<InterruptWatch> watch_;

  Sizes sizes_;
  std::vector<int64_t> size_values_;
  std::optional<Workload> workload_;
  std::optional<Bench> bench_;

  std::vector<Trial> trials_;
  std::vector<Entrant> leaders_;                       // fastest first
  std::optional<std::pair<size_t, double>> recorded_;  // the trial and the time of the latest record
  double batch_seconds_ = 0, last_line_ = 0;
  bool is_interrupted_ = false, has_dropped_ = false;
};

}  // namespace
}  // namespace targets

TuneResult tune(const ScheduleFunction& function, std::string_view target, const TuneOptions& options) {
  targets::check(options);
  return ir::with_large_stack([&] { return targets::Tuner(function, target, options).run(); });
}

TuneResult tune(const Schedule& schedule, std::string_view target, const TuneOptions& options) {
  return tune([&](Knobs& /*knobs*/) { return schedule; }, target, options);
}

TuneResult tune(const Arguments& arguments, std::string_view target, const TuneOptions& options) {
  return tune(Schedule(arguments), target, options);
}

}  // namespace lanewise
