#include "tests/support/correct.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <sstream>

#include "ir/visit.h"
#include "targets/build/build.h"
#include "tests/support/run.h"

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

bool agrees(DType type, ir::Scalar got, ir::Scalar wanted, double tolerance) {
  if (!is_float(type)) return got.integer == wanted.integer;
  if (got.real == wanted.real || (std::isnan(got.real) && std::isnan(wanted.real))) return true;
  return std::isfinite(wanted.real) &&
         std::abs(got.real - wanted.real) <= tolerance * (1 + std::abs(wanted.real));
}

/// What is wrong with an output, or nothing.
std::string compare(const ir::Argument& argument, const Elements& got, const Elements& wanted, bool is_exact,
                    const CheckOptions& options) {
  const DType type = argument.dtype;
  const double usual = type == bf16 ? 1e-2 : type == f16 ? 2e-3 : 1e-4;
  const double tolerance = options.tolerance.value_or(is_exact ? 0 : usual);
  std::vector<int64_t> wrong;
  for (int64_t n = 0; n < std::ssize(wanted); ++n) {
    if (!agrees(type, got[n], wanted[n], tolerance)) wrong.push_back(n);
  }
  if (wrong.empty()) return "";
  return fmt::format("{} is {}, not {} ({} of {} elements are wrong, at tolerance {})",
                     element_name(argument.name, shape_of(argument, options), wrong[0]),
                     number_text(type, got[wrong[0]]), number_text(type, wanted[wrong[0]]), wrong.size(),
                     wanted.size(), tolerance);
}

/// What went wrong on a runner, or nothing.
std::string check(const Schedule& schedule, const CheckOptions& options, const Reference& reference,
                  const std::string& runner) {
  if (constexpr std::string_view prefix = "build:"; runner.starts_with(prefix)) {
    build(schedule, runner.substr(prefix.size()));
    return "";
  }
  const std::vector<ir::Argument>& declared = schedule.plan().signature.arguments;
  Call call = {
      .arguments = reference.arguments, .placement = options.placement, .in_place = options.in_place};
  for (const ir::Argument& argument : declared) call.shapes.push_back(shape_of(argument, options));
  const std::vector<Elements> outputs = run(schedule, call, runner);
  std::string problem;
  for (size_t n = 0; n < declared.size() && problem.empty(); ++n) {
    if (declared[n].role == Role::output)
      problem = compare(declared[n], outputs[n], reference.arguments[n], reference.exact, options);
  }
  return problem;
}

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

std::string fault_on(const Schedule& schedule, const CheckOptions& options, const std::string& runner) {
  return check(schedule, options, reference_for(schedule, options), runner);
}

::testing::AssertionResult is_correct(const Schedule& schedule, const CheckOptions& options) {
  if (options.runners.empty()) return ::testing::AssertionFailure() << "there are no runners";
  const Reference reference = reference_for(schedule, options);
  for (const std::string& runner : options.runners) {
    std::string problem;
    try {
      problem = check(schedule, options, reference, runner);
    } catch (const std::runtime_error& error) {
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
