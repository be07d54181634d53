#include "dsl/recipes/knobs.h"

#include <algorithm>

#include "ir/support/error.h"

namespace lanewise {

int64_t Knobs::choose(const std::string& name, const std::vector<int64_t>& options) {
  if (options.empty()) throw ScheduleError("the knob " + name + " has no options");
  const auto setting = settings_.find(name);
  const bool is_set = setting != settings_.end() && std::ranges::count(options, setting->second) > 0;
  Knob knob = {name, {}, is_set ? setting->second : options[0]};
  for (const int64_t option : options) {
    if (std::ranges::count(knob.options, option) == 0) knob.options.push_back(option);
  }
  if (std::ranges::count(asked_, name, &Knob::name) == 0) asked_.push_back(knob);
  return knob.chosen;
}

}  // namespace lanewise
