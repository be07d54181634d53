#include "targets/tune/workload.h"

#include <fmt/format.h>

#include <algorithm>

#include "targets/tune/plain_schedule.h"
#include "targets/tune/sizes.h"
#include "targets/tune/tolerance.h"

namespace lanewise::targets {
namespace {

using Role = ir::Argument::Role;

size_t position_of_example(const ir::Signature& signature, const std::string& name) {
  const std::vector<ir::Argument>& arguments = signature.arguments;
  const auto is_named = [&](const ir::Argument& argument) {
    return argument.name == name && argument.role != Role::output;
  };
  if (const auto count = std::ranges::count_if(arguments, is_named); count != 1) {
    throw CallError(fmt::format("tune: there is an example for '{}', but {} has {} inputs of that name", name,
                                signature.name, count));
  }
  return std::ranges::find_if(arguments, is_named) - arguments.begin();
}

void check_example(const ir::Argument& argument, const Extents& shape, const CallArgument& example) {
  const ArrayView* array = example.array();
  const auto refuse = [&](const std::string& wanted) {
    const std::string given = array == nullptr
                                  ? "a number"
                                  : fmt::format("{}{} on {}", name_of(array->dtype),
                                                runtime::to_string(array->extents()), array->device.str());
    throw CallError(
        fmt::format("tune: the example for '{}' should be {}, but is {}", argument.name, wanted, given));
  };
  if (argument.role == Role::scalar) {
    if (array != nullptr) refuse("a number");
  } else if (array == nullptr || array->device != Device{} || array->dtype != argument.dtype ||
             !std::ranges::equal(array->extents(), shape)) {
    refuse(fmt::format("{}{} on the host", name_of(argument.dtype), runtime::to_string(shape)));
  }
}

}  // namespace

std::vector<int64_t> size_values(const ir::Signature& signature, const TuneOptions& options) {
  Sizes known = options.sizes;
  for (const auto& [name, example] : options.examples) {
    const ir::Exprs& shape = signature.arguments[position_of_example(signature, name)].shape;
    const ArrayView* array = example.array();
    if (array == nullptr || array->rank != std::ssize(shape)) continue;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (shape[d]->var) known.emplace(shape[d]->var->name, array->shape[d]);
    }
  }
  std::vector<int64_t> values;
  for (const ir::Expr& size : signature.sizes) {
    const auto found = known.find(size->var->name);
    if (found == known.end()) {
      throw CallError(fmt::format("tune: {} has the run-time size '{}'; give its value in `sizes`",
                                  signature.name, size->var->name));
    }
    if (found->second < 1 || found->second > ir::limits::extent)
      throw CallError(
          fmt::format("tune: the size '{}' must be from 1 to 2^48, not {}", found->first, found->second));
    values.push_back(found->second);
  }
  require_size_names(signature, options.sizes);
  const AtSizes at_sizes(signature, values);
  for (const ir::Requirement& requirement : signature.requirements) {
    if (at_sizes.of(requirement.condition) == 0)
      throw CallError("tune: the sizes do not fit: " + requirement.message);
  }
  return values;
}

Workload make_workload(const Schedule& schedule, const Target& target, const TuneOptions& options) {
  const Schedule unscheduled = schedule.unscheduled();
  const ir::Signature& signature = unscheduled.plan().signature;
  const AtSizes at_sizes(signature, size_values(signature, options));
  std::vector<Extents> shapes;
  for (const ir::Argument& argument : signature.arguments) shapes.push_back(at_sizes.of(argument.shape));
  std::map<size_t, CallArgument> examples;
  for (const auto& [name, example] : options.examples) {
    const size_t position = position_of_example(signature, name);
    check_example(signature.arguments[position], shapes[position], example);
    examples[position] = example;
  }
  Tolerance tolerance = tolerance_of(schedule, options.precision);
  tolerance.relative = options.tolerance.value_or(tolerance.relative);
  return {make_kernel(plain_schedule(unscheduled, at_sizes), target), shapes, examples, tolerance,
          options.seed};
}

}  // namespace lanewise::targets
