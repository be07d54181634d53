#include "tests/fuzz/options.h"

#include <map>
#include <sstream>
#include <stdexcept>

#include "tests/support/correct.h"

namespace lanewise::fuzz {

const char* const usage = R"(usage: fuzz [OPTION VALUE]...
  --first 0       the first seed
  --count 100     how many seeds
  --runners all   a comma-separated list of
                    TARGET           such as host, cuda or opencl: builds for it, and runs there
                    simulate:TARGET  interprets that machine's lowering
                    build:TARGET     compiles, and no more
                    simulate, build  the same, for a machine that each seed draws
                    compiled         the host at both wave sizes, and each kind of device that is present
                    all              simulate, compiled and build
  --jobs 1        how many processes
  --seconds 0     if not 0, starts no seed after this long
  --shrink 5      how many kinds of failure to shrink and print
  --timeout 120   seconds for one seed
  --show 0        1 prints each seed's computes and steps first
)";

Options parse(const std::vector<std::string>& words) {
  Options options;
  const std::map<std::string, int64_t*> numbers = {
      {"--first", &options.first},     {"--count", &options.count},   {"--jobs", &options.jobs},
      {"--seconds", &options.seconds}, {"--shrink", &options.shrink}, {"--timeout", &options.timeout},
      {"--show", &options.show}};
  for (size_t n = 0; n < words.size(); n += 2) {
    if (words[n] == "--runners") {
      options.runners = words.at(n + 1);
    } else {
      *numbers.at(words[n]) = std::stoll(words.at(n + 1));
    }
  }
  if (options.count < 1 || options.jobs < 1 || options.runners.empty())
    throw std::invalid_argument("nothing to do");
  return options;
}

std::vector<std::string> expand(const std::string& runners) {
  std::vector<std::string> all;
  std::istringstream names(runners == "all" ? "simulate,compiled,build" : runners);
  for (std::string name; std::getline(names, name, ',');) {
    const testing::Runners group = name == "compiled" ? testing::compiled_targets() : testing::Runners{name};
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

}  // namespace lanewise::fuzz
