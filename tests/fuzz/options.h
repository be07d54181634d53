#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lanewise::fuzz {

extern const char* const usage;

struct Options {
  int64_t first = 0, count = 100, jobs = 1, shrink = 5, timeout = 120, seconds = 0, show = 0;
  std::string runners = "all";
};

/// Throws std::logic_error if the words do not follow `usage`.
Options parse(const std::vector<std::string>& words);
/// Only for a child: a process that has opened a driver cannot fork.
std::vector<std::string> expand(const std::string& runners);

}  // namespace lanewise::fuzz
