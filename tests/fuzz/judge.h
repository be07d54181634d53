#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/fuzz/oracle/possible.h"
#include "tests/fuzz/problems/problem.h"
#include "tests/support/run.h"

namespace lanewise::fuzz {

/// How closely elements of outputs were checked.
struct Checked {
  int64_t to_the_bit = 0, within_bounds = 0, not_at_all = 0;
};

/// Runs schedules of one problem, and holds their outputs to the oracle's.
class Judge {
 public:
  Judge(const Problem& problem, testing::Placement placement) : problem_(problem), placement_(placement) {}

  /// What is wrong, or nothing. `complete` is `schedule` with the recipes that the runner applies.
  std::string check(const Schedule& schedule, const Schedule& complete, const std::string& runner);
  [[nodiscard]] const Checked& checked() const { return checked_; }

 private:
  using Expected = std::map<int, std::vector<Possible>>;

  const Expected& expected(const Latitude& latitude);
  std::string compare(const Source& output, const testing::Elements& got,
                      const std::vector<Possible>& wanted);

  const Problem& problem_;
  testing::Placement placement_;
  std::map<Latitude, Expected> expected_;
  Checked checked_;
};

}  // namespace lanewise::fuzz
