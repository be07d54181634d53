#include "tests/fuzz/summary.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <regex>

namespace lanewise::fuzz {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, accepted, refused)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Checked, to_the_bit, within_bounds, not_at_all)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, kind, runner, message)

std::string kind_of(const std::string& message) {
  for (const char* phrase : {"elements are wrong", "make a block of", "would make about"}) {
    if (message.find(phrase) != std::string::npos) return fmt::format("... {} ...", phrase);
  }
  const std::regex particulars(R"(\[.*?\]|\n[^]*|[\w:]*[0-9]\w*)");
  return std::regex_replace(message.substr(0, 300), particulars, "#").substr(0, 100);
}

json result_of(int64_t seed, const Trial& trial, const Verdict& verdict) {
  std::vector<std::string> drawn = trial.problem().kinds;
  drawn.emplace_back(name_of(trial.style()));
  return {{"seed", seed},
          {"verdict", verdict},
          {"drawn", drawn},
          {"steps", trial.session().tallies()},
          {"checked", trial.checked()}};
}

json failure_of(int64_t seed, const std::string& message) {
  return {{"seed", seed}, {"verdict", Verdict{Verdict::Kind::wrong, "", message}}};
}

bool Summary::add(const json& result) {
  for (const std::string& kind : result.value("drawn", std::vector<std::string>{})) ++drawn_[kind];
  for (const auto& [name, tally] : result.value("steps", decltype(steps_){})) {
    steps_[name].accepted += tally.accepted;
    steps_[name].refused += tally.refused;
  }
  const Checked checked = result.value("checked", Checked{});
  checked_.to_the_bit += checked.to_the_bit;
  checked_.within_bounds += checked.within_bounds;
  checked_.not_at_all += checked.not_at_all;

  const int64_t seed = result["seed"];
  const Verdict verdict = result["verdict"];
  ++verdicts_[verdict.kind];
  if (verdict.kind == Verdict::Kind::past_a_limit) limits_[kind_of(verdict.message)].push_back(seed);
  if (verdict.kind != Verdict::Kind::wrong) return false;
  fmt::print("FAILED seed {} {}: {}\n", seed, verdict.runner,
             verdict.message.substr(0, verdict.message.find('\n')));
  std::fflush(stdout);
  std::vector<int64_t>& seeds = failures_[kind_of(verdict.message)];
  seeds.push_back(seed);
  return seeds.size() == 1;
}

void Summary::print(double seconds) const {
  fmt::print("{:26}{:>9}{:>9}\n", "step", "accepted", "refused");
  for (const auto& [name, tally] : steps_) fmt::print("{:26}{:9}{:9}\n", name, tally.accepted, tally.refused);
  fmt::print("Drawn: {}\n", drawn_);
  fmt::print("Elements: {} checked to the bit, {} within bounds, {} free to be anything.\n",
             checked_.to_the_bit, checked_.within_bounds, checked_.not_at_all);
  for (const auto& [title, kinds] : {std::pair{"Past a limit", &limits_}, {"Failed", &failures_}}) {
    for (const auto& [kind, seeds] : *kinds)
      fmt::print("{} {} times, first at seed {}: {}\n", title, seeds.size(), seeds.front(), kind);
  }
  using enum Verdict::Kind;
  std::map<Verdict::Kind, int64_t> count = verdicts_;
  fmt::print("{} seeds in {:.0f} s: {} right, {} only built, {} past a limit, {} failed.\n",
             count[right] + count[only_built] + count[past_a_limit] + count[wrong], seconds, count[right],
             count[only_built], count[past_a_limit], count[wrong]);
}

}  // namespace lanewise::fuzz
