#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/fuzz/problems/data.h"

namespace lanewise::fuzz {

struct Problem {
  Computes computes;
  std::vector<Source> arguments;
  ScheduleOptions options;
  Flavour flavour = Flavour::whole;
  Precision precision = Precision::exact;  // that drawn steps and knobs may ask for
  bool uses_f64 = false;
  std::map<std::string, int64_t> sizes;  // of each size_var, at the call
  std::vector<std::string> kinds;        // what was drawn, for the summary

  /// Before any step.
  [[nodiscard]] Schedule schedule() const;
};

enum class Scale : uint8_t {
  small,  // quick to interpret
  large,  // as users' are, and too large for that
};

/// A chain of stages. Each reads the last, and at times earlier ones and new inputs.
Problem draw_problem(Random& random, Scale scale);

}  // namespace lanewise::fuzz
