#include "targets/build/completion.h"

#include <algorithm>

#include "codegen/lower/lower.h"
#include "dsl/schedule/calls.h"
#include "ir/support/error.h"

namespace lanewise::targets {
namespace {

void lower_every_variant(const Schedule& schedule, const Machine& machine) {
  for (const ir::Assumptions& assumptions : codegen::variants(schedule.plan()))
    codegen::lower(schedule.plan(), machine, assumptions);
}

}  // namespace

Completion::Completion(const Schedule& given, const Machine& machine, Precision precision)
    : given_(given),
      chosen_(dsl::apply_recipes(given, machine, {.precision = precision, .fallbacks = &fallbacks_})),
      machine_(machine),
      precision_(precision),
      is_automatic_(true) {}

Completion::Completion(Schedule given, Schedule chosen, const Machine& machine, Precision precision)
    : given_(std::move(given)), chosen_(std::move(chosen)), machine_(machine), precision_(precision) {}

std::optional<Completion> Completion::for_class(const runtime::CallClass& calls) const {
  const ir::Signature& signature = plan().signature;
  dsl::Calls known;
  for (const int64_t largest : std::span(calls).first(signature.sizes.size())) {
    if (largest > 0) known.sizes.push_back({runtime::least_of_class(largest), largest});
  }
  for (const int64_t layout : std::span(calls).subspan(signature.sizes.size())) {
    const auto rank = static_cast<int>(signature.arguments[known.arrays.size()].shape.size());
    known.arrays.push_back({runtime::order_of(layout, rank), runtime::is_pitched(layout)});
  }
  const std::optional<Schedule> given = given_.narrowed_to(known),
                                chosen = is_automatic_ ? given : chosen_.narrowed_to(known);
  if (!given || !chosen) return std::nullopt;
  Completion own = is_automatic_ ? Completion(*given, machine_, precision_)
                                 : Completion(*given, *chosen, machine_, precision_);
  if (known.arrays.empty() && own.chosen_.trace().steps == chosen_.trace().steps) return std::nullopt;
  own.is_of_class_ = true;
  return own;
}

std::vector<ir::Assumptions> Completion::variants() const {
  std::vector<ir::Assumptions> list = codegen::variants(plan());
  if (is_of_class_) std::erase_if(list, [](const ir::Assumptions& variant) { return !variant.narrow_index; });
  return list;
}

ir::Program Completion::lower(const ir::Assumptions& assumptions) {
  const auto lower_schedule = [&](const Schedule& s) {
    return codegen::lower(s.plan(), machine_, assumptions);
  };
  std::vector<dsl::Fallback> taken;
  try {
    return lower_schedule(chosen_);
  } catch (const BuildError& error) {
    if (chosen_.trace().steps.size() == given_.trace().steps.size()) throw;
    taken = {dsl::fallback_for(plan().signature.name, error)};
  }
  // Checking each recipe takes longer, so only a failure pays for it.
  std::vector<dsl::Fallback> by_stage;
  const Schedule plainer = dsl::apply_recipes(given_, machine_, {precision_, lower_schedule, &by_stage});
  for (dsl::Fallback& fallback : by_stage.empty() ? taken : by_stage) {
    if (std::ranges::count(fallbacks_, fallback) == 0) fallbacks_.push_back(std::move(fallback));
  }
  return lower_schedule(plainer);
}

bool fits(const Schedule& schedule, const Machine& machine) {
  try {
    lower_every_variant(schedule, machine);
    return true;
  } catch (const BuildError&) {
    return false;
  }
}

Schedule apply_recipes_that_fit(const Schedule& given, const Machine& machine, Knobs& knobs,
                                Precision precision) {
  Knobs first_try = knobs;
  if (Schedule chosen = dsl::apply_recipes(given, machine, first_try, {.precision = precision});
      fits(chosen, machine)) {
    knobs = std::move(first_try);
    return chosen;
  }
  const auto check = [&](const Schedule& schedule) { lower_every_variant(schedule, machine); };
  return dsl::apply_recipes(given, machine, knobs, {precision, check});
}

}  // namespace lanewise::targets
