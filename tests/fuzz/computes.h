#pragma once

#include <map>
#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"
#include "tests/fuzz/random.h"

namespace lanewise::fuzz {

struct Problem {
  Arguments arguments;
  ScheduleOptions options;
  std::map<std::string, int64_t> sizes;  // of each size_var, at the call
  std::vector<std::string> kinds;        // of each stage
};

/// Its answer is exact, whatever the schedule, if its inputs are small whole numbers or NaN.
Problem draw_problem(Random& random);

}  // namespace lanewise::fuzz
