#pragma once

#include <set>
#include <string>

#include "tests/fuzz/computes.h"
#include "tests/fuzz/session.h"
#include "tests/support/correct.h"

namespace lanewise::fuzz {

struct Verdict {
  enum class Kind : uint8_t { right, past_a_limit, wrong };
  Kind kind = Kind::right;
  std::string runner, message;
};

/// The computes, the steps and the arrays that a seed stands for.
class Trial {
 public:
  explicit Trial(uint64_t seed);

  /// The schedule that is left without some steps, and without those that need their results.
  [[nodiscard]] Schedule without(const std::set<int>& dropped) const;
  [[nodiscard]] Verdict judge(const Schedule& schedule, const testing::Runners& runners) const;
  /// The computes, the call and the steps.
  [[nodiscard]] std::string reproducer(const Schedule& schedule) const;

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Session& session() const { return session_; }

 private:
  Random random_;
  Problem problem_;
  Schedule unscheduled_;
  Session session_;
  testing::CheckOptions options_;
};

}  // namespace lanewise::fuzz
