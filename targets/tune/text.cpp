#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "targets/tune/tune.h"

namespace lanewise {
namespace {

std::string to_string(const Settings& settings) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : settings) pairs.push_back(fmt::format("{}={}", name, value));
  return pairs.empty() ? "no knobs" : fmt::to_string(fmt::join(pairs, " "));
}

std::string duration(double seconds) {
  return seconds < 1e-2 ? fmt::format("{:.1f} us", seconds * 1e6) : fmt::format("{:.1f} ms", seconds * 1e3);
}

}  // namespace

void print_to_stderr(std::string_view line) { fmt::print(stderr, "{}\n", line); }

std::string_view name_of(TuneResult::Ending ending) {
  constexpr auto names = std::to_array<std::string_view>({"exhausted", "budget", "interrupted"});
  return names[static_cast<size_t>(ending)];
}

std::string Trial::str() const {
  if (seconds) return fmt::format("{} with {}", duration(*seconds), to_string(settings));
  return fmt::format("{} with {}: {}", name_of(status), to_string(settings),
                     reason.substr(0, reason.find('\n')));
}

std::string TuneResult::str() const {
  std::vector<std::string> counts;
  for (const TrialStatus status :
       {TrialStatus::timed, TrialStatus::illegal, TrialStatus::pruned, TrialStatus::wrong}) {
    if (const auto count = std::ranges::count(trials, status, &Trial::status); count > 0)
      counts.push_back(fmt::format("{} {}", count, name_of(status)));
  }
  constexpr auto endings =
      std::to_array<std::string_view>({"every choice was tried", "the budget ran out", "interrupted"});
  return fmt::format(
      "{} on {}: {}{} with {} ({}; {})", kernel.name(), kernel.target(), duration(seconds),
      default_seconds ? fmt::format(", {:.2f}x the defaults,", *default_seconds / seconds) : "",
      to_string(settings), fmt::join(counts, ", "), endings[static_cast<size_t>(ending)]);
}

std::ostream& operator<<(std::ostream& out, const TuneResult& result) { return out << result.str(); }

}  // namespace lanewise
