#include <fmt/format.h>

#include <algorithm>

#include "dsl/recipes/recipes.h"
#include "ir/support/limits.h"
#include "targets/build/target.h"
#include "targets/tune/records.h"
#include "targets/tune/sizes.h"
#include "targets/tune/tune.h"

namespace lanewise {

std::optional<Schedule> recorded_schedule(const Schedule& unscheduled, std::string_view target,
                                          const std::filesystem::path& records, const Sizes& sizes,
                                          const BuildOptions& options) {
  const ir::Signature& signature = unscheduled.plan().signature;
  if (!unscheduled.trace().steps.empty()) {
    throw ScheduleError(
        fmt::format("a record holds every step of a schedule, but this one of {} has steps already; "
                    "pass its arguments, or a new Schedule",
                    signature.name));
  }
  targets::require_size_names(signature, sizes);
  std::vector<int64_t> wanted;
  for (const ir::Expr& size : signature.sizes) {
    const auto given = sizes.find(size->var->name);
    wanted.push_back(given != sizes.end() ? std::max<int64_t>(given->second, 1) : ir::limits::extent);
  }
  const auto is_allowed = [&](const ir::Stage& stage) {
    return stage.precision == Precision::exact || stage.precision == options.precision;
  };
  for (const targets::Record& record :
       find_records(records, unscheduled, targets::find_target(target), wanted)) {
    try {
      Schedule schedule = unscheduled;
      schedule.replay(Trace::from_json(record.trace));
      if (std::ranges::all_of(schedule.plan().stages, is_allowed)) return schedule;
    } catch (const ScheduleError&) {
      continue;  // this release refuses one of its steps
    } catch (const Error& error) {
      throw Error(
          fmt::format("in the records in '{}', for {}: {}", records.string(), signature.name, error.what()));
    }
  }
  return std::nullopt;
}

Kernel build(const Schedule& unscheduled, std::string_view target, const std::filesystem::path& records,
             const BuildOptions& options) {
  const std::optional<Schedule> recorded =
      recorded_schedule(unscheduled.expecting(options.sizes), target, records, options.sizes, options);
  if (!recorded) return build(unscheduled, target, options);
  const targets::Target found = targets::find_target(target);
  const Schedule complete = dsl::apply_recipes(*recorded, found.machine, {.precision = options.precision});
  return targets::make_kernel(unscheduled, complete, found, options.precision);
}

Kernel build(const Arguments& arguments, std::string_view target, const std::filesystem::path& records,
             const BuildOptions& options) {
  return build(Schedule(arguments, {options.in_place}), target, records, options);
}

}  // namespace lanewise
