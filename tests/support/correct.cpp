#include "tests/support/correct.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <sstream>

#include "ir/visit.h"
#include "targets/build/build.h"
#include "targets/build/simulate.h"

namespace lanewise::testing {
namespace {

using Role = ir::Argument::Role;

int64_t size_named(const ir::Expr& size, const CheckOptions& options) {
  const auto found = options.sizes.find(size->var->name);
  ir::invariant(found != options.sizes.end(), "the test gives no value for the size " + size->var->name);
  return found->second;
}

Extents shape_of(const ir::Argument& argument, const CheckOptions& options) {
  Extents shape;
  for (const ir::Expr& extent : argument.shape) {
    shape.push_back(ir::evaluate(extent, [&](const ir::Expr& size) { return size_named(size, options); }));
  }
  return shape;
}

Elements input_for(const ir::Argument& argument, const CheckOptions& options, std::mt19937_64& random) {
  int64_t count = 1;
  for (const int64_t extent : shape_of(argument, options)) count *= extent;
  const auto given = options.inputs.find(argument.name);
  Elements elements;
  for (int64_t n = 0; n < count; ++n) {
    const auto drawn = static_cast<double>(random() % (argument.dtype == bool_ ? 2 : 7));
    const double value = given != options.inputs.end()                            ? given->second(n)
                         : argument.dtype == bool_ || is_unsigned(argument.dtype) ? drawn
                                                                                  : drawn - 3;
    elements.push_back(ir::convert({.real = value}, f64, argument.dtype));
  }
  return elements;
}

CallArgument as_number(DType type, ir::Scalar value) {
  if (is_float(type)) return value.real;
  if (type == bool_) return value.integer != 0;
  return type == u64 ? CallArgument(static_cast<uint64_t>(value.integer)) : CallArgument(value.integer);
}

bool agrees(DType type, ir::Scalar got, ir::Scalar wanted, double tolerance) {
  if (!is_float(type)) return got.integer == wanted.integer;
  if (got.real == wanted.real || (std::isnan(got.real) && std::isnan(wanted.real))) return true;
  return std::isfinite(wanted.real) &&
         std::abs(got.real - wanted.real) <= tolerance * (1 + std::abs(wanted.real));
}

/// One call of a schedule on one runner.
class Trial {
 public:
  Trial(const Schedule& schedule, const CheckOptions& options, const Reference& reference,
        const std::string& runner)
      : schedule_(schedule),
        options_(options),
        reference_(reference),
        declared_(schedule.plan().signature.arguments),
        runner_(runner) {
    for (size_t n = 0; n < declared_.size(); ++n) {
      const ir::Argument& argument = declared_[n];
      arrays_.emplace_back(argument.dtype, shape_of(argument, options), options.placement,
                           !runner.starts_with("opencl"));
      if (argument.role != Role::output) arrays_[n].assign(reference.arguments[n]);
    }
  }

  /// What went wrong, or nothing.
  std::string run() {
    const auto after = [&](std::string_view prefix) { return runner_.substr(prefix.size()); };
    if (runner_.starts_with("build:")) {
      build(schedule_, after("build:"));
      return "";
    }
    std::vector<ArrayView> views;
    for (GuardedArray& array : arrays_) views.push_back(array.view());
    if (runner_.starts_with("simulate:")) {
      simulate(schedule_, arguments(views), {.target = after("simulate:")});
    } else {
      call(build(schedule_, runner_), views);
    }
    for (size_t n = 0; n < declared_.size(); ++n) {
      if (std::string problem = compare(n); !problem.empty()) return problem;
    }
    return "";
  }

 private:
  [[nodiscard]] size_t holder_of(size_t position) const {
    const int input = declared_[position].in_place_of;
    return options_.in_place && input >= 0 ? input : position;
  }

  [[nodiscard]] std::vector<CallArgument> arguments(const std::vector<ArrayView>& views) const {
    std::vector<CallArgument> result;
    for (size_t n = 0; n < declared_.size(); ++n) {
      result.push_back(declared_[n].role == Role::scalar
                           ? as_number(declared_[n].dtype, reference_.arguments[n][0])
                           : views[holder_of(n)]);
    }
    return result;
  }

  /// A device gets the guards and the poison too, which a call with host arrays would leave behind.
  void call(const Kernel& kernel, std::vector<ArrayView> views) {
    if (kernel.device_kind() == DeviceKind::host) return kernel.call(arguments(views));
    std::vector<Array> copies;
    for (size_t n = 0; n < views.size(); ++n) {
      const ArrayView& bytes = copies.emplace_back(view(arrays_[n].bytes()), kernel.default_device()).view();
      views[n].data = bytes.data;
      views[n].byte_offset += bytes.byte_offset;
      views[n].device = bytes.device;
    }
    kernel.call(arguments(views));
    for (size_t n = 0; n < views.size(); ++n) copies[n].copy_to(view(arrays_[n].bytes()));
  }

  [[nodiscard]] std::string compare(size_t position) const {
    const ir::Argument& argument = declared_[position];
    const DType type = argument.dtype;
    const GuardedArray& array = arrays_[holder_of(position)];
    if (!array.guards_intact()) return fmt::format("bytes around {} were written", argument.name);
    if (options_.in_place &&
        std::ranges::count(declared_, static_cast<int>(position), &ir::Argument::in_place_of) > 0)
      return "";
    const double usual = type == bf16 ? 1e-2 : type == f16 ? 2e-3 : 1e-4;
    const double tolerance =
        argument.role != Role::output ? 0 : options_.tolerance.value_or(reference_.exact ? 0 : usual);
    const Elements got = array.elements();
    const Elements& wanted = reference_.arguments[position];
    std::vector<int64_t> wrong;
    for (int64_t n = 0; n < std::ssize(wanted); ++n) {
      if (!agrees(type, got[n], wanted[n], tolerance)) wrong.push_back(n);
    }
    if (wrong.empty()) return "";
    Extents indices = shape_of(argument, options_);
    for (int64_t d = std::ssize(indices), rest = wrong[0]; d-- > 0;) {
      rest /= std::exchange(indices[d], rest % indices[d]);
    }
    const auto shown = [&](ir::Scalar value) {
      return is_float(type) ? fmt::to_string(value.real) : fmt::to_string(value.integer);
    };
    return fmt::format("{}[{}] is {}, not {} ({} of {} elements are wrong, at tolerance {})", argument.name,
                       fmt::join(indices, ", "), shown(got[wrong[0]]), shown(wanted[wrong[0]]), wrong.size(),
                       wanted.size(), tolerance);
  }

  const Schedule& schedule_;
  const CheckOptions& options_;
  const Reference& reference_;
  const std::vector<ir::Argument>& declared_;
  std::string runner_;
  std::vector<GuardedArray> arrays_;
};

}  // namespace

Runners interpreters() { return {"simulate:cuda:sm_90", "simulate:rocm:gfx942"}; }

Runners compiled_targets() {
  Runners runners = {"host", "host:gfx942"};
  for (const DeviceKind kind : {DeviceKind::opencl, DeviceKind::cuda, DeviceKind::rocm}) {
    if (!devices(kind).empty()) runners.emplace_back(name_of(kind));
  }
  return runners;
}

Runners default_runners() {
  Runners runners;
  if (const char* chosen = std::getenv("LANEWISE_TEST_RUNNERS")) {
    std::istringstream list(chosen);
    for (std::string runner; std::getline(list, runner, ',');) runners.push_back(runner);
    return runners;
  }
  runners = interpreters();
  std::ranges::copy(compiled_targets(), std::back_inserter(runners));
  return runners;
}

Reference reference_for(const Schedule& schedule, const CheckOptions& options) {
  const Schedule definition = schedule.unscheduled();
  const ir::Signature& signature = definition.plan().signature;
  std::vector<int64_t> sizes;
  for (const ir::Expr& size : signature.sizes) sizes.push_back(size_named(size, options));
  std::mt19937_64 random(options.seed);
  std::vector<Elements> arguments;
  for (const ir::Argument& argument : signature.arguments) {
    arguments.push_back(argument.role == Role::output ? Elements{} : input_for(argument, options, random));
  }
  return evaluate_definition(definition.plan(), sizes, std::move(arguments));
}

::testing::AssertionResult is_correct(const Schedule& schedule, const CheckOptions& options) {
  if (options.runners.empty()) return ::testing::AssertionFailure() << "there are no runners";
  const Reference reference = reference_for(schedule, options);
  for (const std::string& runner : options.runners) {
    std::string problem;
    try {
      problem = Trial(schedule, options, reference, runner).run();
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!problem.empty())
      return ::testing::AssertionFailure() << "on " << runner << ": " << problem << "\n" << schedule.str();
  }
  return ::testing::AssertionSuccess();
}

void expect_correct(const Schedule& schedule, const CheckOptions& options) {
  EXPECT_TRUE(is_correct(schedule, options));
}

}  // namespace lanewise::testing
