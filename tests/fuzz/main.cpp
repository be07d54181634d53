// Draws computes and schedules, and checks that no accepted schedule changes the answer.

#include <fmt/ranges.h>
#include <poll.h>

#include <chrono>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/fuzz/child.h"
#include "tests/fuzz/options.h"
#include "tests/fuzz/summary.h"

namespace lanewise::fuzz {
namespace {

using nlohmann::json;

json run_seed(int64_t seed, const std::vector<std::string>& runners, bool show) try {
  Trial trial(seed);
  if (show) fmt::print(stderr, "{}\n", trial.reproducer(runners.front()));
  const Verdict verdict = trial.judge(runners);
  return result_of(seed, trial, verdict);
} catch (const std::exception& error) {
  return failure_of(seed, error.what());
}

/// Drops each step that the failure does not need, and prints what is left.
void shrink(int64_t seed, const std::string& runner_list, const Options& options) {
  std::set<int> dropped;
  int steps = 0;
  std::string text, kind;
  const auto still_fails = [&] {
    Child child(
        [&](const Child::Say& say) {
          const std::vector<std::string> runners = expand(runner_list);
          Trial trial(seed);
          say(std::to_string(trial.session().steps().size()));
          trial.drop(dropped);
          say(trial.reproducer(runners.front()));
          const Verdict verdict = trial.judge(runners);
          if (verdict.kind == Verdict::Kind::wrong) say(verdict.message);
        },
        options.timeout);
    steps = std::stoi(child.listen().value_or("0"));
    const std::string reproducer = child.listen().value_or("");
    std::optional<std::string> failure = child.listen();
    if (std::optional<std::string> crash = child.crash()) failure = std::move(crash);
    if (!failure || (!dropped.empty() && kind_of(*failure) != kind)) return false;
    kind = kind_of(*failure);
    text = fmt::format("{}# {}\n", reproducer, *failure);
    return true;
  };
  if (!still_fails()) text = "# It does not fail in a fresh process.\n";
  for (int step = steps - 1; step >= 0; --step) {
    dropped.insert(step);
    if (!still_fails()) dropped.erase(step);
  }
  fmt::print("{}\n", text);
}

class Campaign {
 public:
  explicit Campaign(Options options) : options_(std::move(options)) {}

  /// True if nothing failed.
  bool run() {
    for (int64_t job = 0; job < options_.jobs; ++job) start_worker(options_.first + job);
    while (!workers_.empty()) listen_to_a_worker();
    summary_.print(seconds());
    return summary_.kinds_of_failure() == 0;
  }

 private:
  struct Worker {
    std::unique_ptr<Child> child;
    int64_t seed;  // the one that it is working on
  };

  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  [[nodiscard]] bool is_due(int64_t seed) const {
    return seed < options_.first + options_.count && (options_.seconds == 0 || seconds() < options_.seconds);
  }

  /// A worker stops at a failure, which may have left its driver unusable.
  void start_worker(int64_t first) {
    if (!is_due(first)) return;
    const auto work = [&](const Child::Say& say) {
      const std::vector<std::string> runners = expand(options_.runners);
      if (first == options_.first) fmt::print(stderr, "Runners: {}\n", fmt::join(runners, ", "));
      for (int64_t seed = first; is_due(seed); seed += options_.jobs) {
        const json result = run_seed(seed, runners, options_.show != 0);
        say(result.dump());
        if (result["verdict"]["kind"] == Verdict::Kind::wrong) return;
      }
    };
    workers_.push_back({std::make_unique<Child>(work, options_.timeout), first});
  }

  void listen_to_a_worker() {
    std::vector<pollfd> pipes;
    for (const Worker& worker : workers_) pipes.push_back({worker.child->descriptor(), POLLIN, 0});
    if (poll(pipes.data(), pipes.size(), -1) <= 0) return;
    const auto ready = std::ranges::find_if(pipes, [](const pollfd& pipe) { return pipe.revents != 0; });
    const auto worker = workers_.begin() + (ready - pipes.begin());
    if (const std::optional<std::string> said = worker->child->listen()) {
      worker->seed += options_.jobs;
      return record(json::parse(*said));
    }
    int64_t next = worker->seed;
    if (const std::optional<std::string> crash = worker->child->crash()) {
      record(failure_of(next, *crash));
      next += options_.jobs;
    }
    workers_.erase(worker);
    start_worker(next);
  }

  void record(const json& result) {
    if (!summary_.add(result) || summary_.kinds_of_failure() > options_.shrink) return;
    const std::string runner = result["verdict"]["runner"];
    shrink(result["seed"], runner.empty() ? options_.runners : runner, options_);
  }

  Options options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<Worker> workers_;
  Summary summary_;
};

}  // namespace
}  // namespace lanewise::fuzz

int main(int count, char** words) {
  using namespace lanewise::fuzz;
  Options options;
  try {
    options = parse({words + 1, words + count});
  } catch (const std::logic_error&) {
    fmt::print(stderr, "{}", usage);
    return 2;
  }
  setenv("LANEWISE_CACHE", "off", 1);
  return Campaign(options).run() ? 0 : 1;
}
