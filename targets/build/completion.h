#pragma once

#include <vector>

#include "dsl/recipes/recipes.h"
#include "ir/program.h"
#include "targets/runtime/call_class.h"

namespace lanewise::targets {

/// A user's schedule, and the one that the compiler made of it by scheduling the other stages. Where that
/// choice cannot be lowered, it gives way to a plainer one.
class Completion {
 public:
  /// With recipes.
  Completion(const Schedule& given, const Machine& machine, Precision precision = Precision::exact);
  /// With a choice that was made elsewhere, as by tuning.
  Completion(Schedule given, Schedule chosen, const Machine& machine, Precision precision = Precision::exact);

  [[nodiscard]] const ir::Plan& plan() const { return chosen_.plan(); }
  /// Whether recipes chose any step.
  [[nodiscard]] bool depends_on_sizes() const {
    return is_automatic_ && chosen_.trace().steps.size() > given_.trace().steps.size();
  }
  /// The completion for one class of calls; open if this one serves them as well.
  [[nodiscard]] std::optional<Completion> for_class(const runtime::CallClass& calls) const;
  /// Those that are worth having, fastest first. A class leaves the calls that they refuse to the general
  /// ones.
  [[nodiscard]] std::vector<ir::Assumptions> variants() const;
  /// Throws BuildError only for what the user's own computes or steps ask.
  ir::Program lower(const ir::Assumptions& assumptions);
  /// For the variants that have been lowered.
  [[nodiscard]] const std::vector<dsl::Fallback>& fallbacks() const { return fallbacks_; }

 private:
  std::vector<dsl::Fallback> fallbacks_;
  Schedule given_, chosen_;
  Machine machine_;
  Precision precision_;
  bool is_automatic_ = false, is_of_class_ = false;
};

/// Whether every variant can be lowered.
bool fits(const Schedule& schedule, const Machine& machine);
/// `given`, with the first recipe for each stage that fits.
Schedule apply_recipes_that_fit(const Schedule& given, const Machine& machine, Knobs& knobs,
                                Precision precision);

}  // namespace lanewise::targets
