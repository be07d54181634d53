#pragma once

#include <set>
#include <string>

#include "ir/machine.h"
#include "tests/fuzz/judge.h"
#include "tests/fuzz/steps/session.h"

namespace lanewise::fuzz {

/// Who schedules a problem.
enum class Style : uint8_t {
  steps,      // the fuzzer, and recipes for the stages that it leaves alone
  automatic,  // recipes, so no refusal is excused
  knobs,      // recipes, with their choices drawn
  large,      // as `automatic`, at sizes that are built and not run
};
const char* name_of(Style style);

struct Verdict {
  enum class Kind : uint8_t { right, only_built, past_a_limit, wrong };
  Kind kind = Kind::right;
  std::string runner, message;
};

/// The computes, the schedule and the arrays that a seed stands for.
class Trial {
 public:
  explicit Trial(uint64_t seed);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// Leaves out some steps, and those that need their results.
  void drop(const std::set<int>& steps);
  /// The first failure, or else the most that any runner showed.
  Verdict judge(const std::vector<std::string>& runners);
  /// The computes, the call and the steps.
  [[nodiscard]] std::string reproducer(const std::string& runner) const;

  [[nodiscard]] Style style() const { return style_; }
  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Session& session() const { return session_; }
  [[nodiscard]] const Checked& checked() const { return judge_.checked(); }

 private:
  [[nodiscard]] Schedule schedule_for(const Machine& machine) const;
  [[nodiscard]] std::string resolved(const std::string& runner) const;
  Verdict judge_on(const std::string& runner);

  uint64_t seed_;
  Random random_;
  Style style_;
  Problem problem_;
  testing::Placement placement_;
  Schedule unscheduled_;
  Session session_;
  Judge judge_;
};

}  // namespace lanewise::fuzz
