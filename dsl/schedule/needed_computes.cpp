#include "dsl/schedule/needed_computes.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace lanewise::dsl {
namespace {

/// In the order in which they were made, since a compute can only read what was made before it.
std::vector<ir::Buffer> reachable_from(const std::vector<ir::Binding>& arguments) {
  std::vector<ir::Buffer> computes;
  std::unordered_set<ir::Buffer> seen;
  const auto add = [&](const ir::Buffer& buffer) {
    if (buffer && buffer->definition && seen.insert(buffer).second) computes.push_back(buffer);
  };
  for (const ir::Binding& argument : arguments) add(argument.buffer);
  for (const ir::Buffer& output : computes) {
    if (output->definition->open_steps.empty()) continue;
    throw DefinitionError(
        fmt::format("{} changes from step to step of an iterate, so it has no value outside it; "
                    "make it a part of the state",
                    output->name));
  }
  for (size_t n = 0; n < computes.size(); ++n)
    std::ranges::for_each(ir::sources_of(*computes[n]->definition), add);
  std::ranges::sort(computes, {}, &ir::BufferNode::serial);
  return computes;
}

class Ordering {
 public:
  explicit Ordering(const std::vector<ir::Buffer>& computes) {
    for (const ir::Buffer& compute : computes) {
      const ir::Definition& definition = *compute->definition;
      if (definition.state_of.defined()) continue;
      auto& tuples = by_step_[definition.open_steps.empty() ? ir::Expr() : definition.open_steps.back()];
      if (tuples.empty() || tuples.back()[0]->definition != compute->definition) tuples.emplace_back();
      tuples.back().push_back(compute);
    }
    add(ir::Expr(), 0);
  }

  NeededComputes result;

 private:
  void add(const ir::Expr& step, int depth) {
    for (const std::vector<ir::Buffer>& tuple : by_step_[step]) {
      const auto& repetition = tuple[0]->definition->repetition;
      if (repetition &&
          std::ranges::count(result.repetitions, repetition->step, &ir::Repetition::step) == 0) {
        if (depth == ir::limits::repetition_depth)
          throw DefinitionError(fmt::format("{} lies inside {} other iterates, which is past the limit",
                                            tuple[0]->name, depth));
        result.repetitions.push_back(*repetition);
        for (const ir::Buffer& state : repetition->states) result.tuples.push_back({state});
        add(repetition->step, depth + 1);
      }
      result.tuples.push_back(tuple);
    }
  }

  std::unordered_map<ir::Expr, std::vector<std::vector<ir::Buffer>>>
      by_step_;  // the innermost that they change with
};

}  // namespace

NeededComputes computes_for(const std::vector<ir::Binding>& arguments) {
  return Ordering(reachable_from(arguments)).result;
}

}  // namespace lanewise::dsl
