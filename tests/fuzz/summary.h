#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tests/fuzz/trial.h"

namespace lanewise::fuzz {

/// A message without its names and numbers, which tell one instance from another.
std::string kind_of(const std::string& message);

/// What a seed adds to a Summary, in a form that a child can send.
nlohmann::json result_of(int64_t seed, const Trial& trial, const Verdict& verdict);
nlohmann::json failure_of(int64_t seed, const std::string& message);

/// The statistics of a campaign.
class Summary {
 public:
  /// True if it is the first failure of its kind.
  bool add(const nlohmann::json& result);
  [[nodiscard]] int64_t kinds_of_failure() const { return std::ssize(failures_); }
  void print(double seconds) const;

 private:
  using Seeds = std::map<std::string, std::vector<int64_t>>;  // of each kind of message

  std::map<Verdict::Kind, int64_t> verdicts_;
  std::map<std::string, int64_t> drawn_;
  std::map<std::string, Tally> steps_;
  Checked checked_;
  Seeds limits_, failures_;
};

}  // namespace lanewise::fuzz
