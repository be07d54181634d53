#include "tests/fuzz/judge.h"

#include <fmt/format.h>

#include <algorithm>

#include "tests/fuzz/oracle/evaluate.h"
#include "tests/support/correct.h"

namespace lanewise::fuzz {
namespace {

/// Whether a stage's loops visit the points of its reduction one by one, in row-major order.
bool reduces_in_order(const ir::Stage& stage) {
  std::vector<ir::LoopId> written;
  for (const ir::Axis& axis : stage.axes) {
    if (axis.kind == ir::AxisKind::reduction) written.push_back(axis.loop);
  }
  const auto replace = [&](const std::vector<ir::LoopId>& old, const std::vector<ir::LoopId>& fresh) {
    const auto found = std::ranges::search(written, old);
    if (!found.empty()) written.insert(written.erase(found.begin(), found.end()), fresh.begin(), fresh.end());
  };
  for (const auto& rewrite : stage.rewrites) {
    if (const auto* split = std::get_if<ir::Split>(&rewrite)) replace({split->whole}, split->parts);
    if (const auto* fuse = std::get_if<ir::Fuse>(&rewrite)) replace(fuse->parts, {fuse->whole});
  }
  std::vector<ir::LoopId> scheduled;
  for (const ir::PlannedLoop& loop : stage.loops) {
    if (loop.kind == ir::LoopKind::tensorized) return false;
    const bool is_serial = loop.kind == ir::LoopKind::serial || loop.kind == ir::LoopKind::unrolled;
    if (loop.axis_kind == ir::AxisKind::reduction && is_serial && !loop.reversed)
      scheduled.push_back(loop.id);
  }
  return scheduled == written;
}

/// The loosest bounds in docs/math.md, and two more for the C library's own error.
Latitude latitude_of(const Schedule& complete, const std::string& runner) {
  Latitude latitude = runner.starts_with("simulate:") ? Latitude{}
                      : runner.starts_with("opencl")  ? Latitude{.function_ulps = 18, .division_ulps = 4}
                                                      : Latitude{.function_ulps = 6};
  latitude.rescales = std::ranges::any_of(complete.plan().stages,
                                          [](const ir::Stage& stage) { return !stage.companions.empty(); });
  latitude.reorders_sums = latitude.rescales ||
                           !std::ranges::all_of(complete.plan().stages, reduces_in_order) ||
                           std::ranges::count(complete.trace().steps, "rfactor", &Trace::Step::primitive) > 0;
  return latitude;
}

}  // namespace

const Judge::Expected& Judge::expected(const Latitude& latitude) {
  if (!expected_.contains(latitude)) expected_[latitude] = evaluate(problem_.computes, latitude);
  return expected_[latitude];
}

std::string Judge::check(const Schedule& schedule, const Schedule& complete, const std::string& runner) {
  if (problem_.computes.sources().empty())
    return testing::fault_on(schedule, {.sizes = problem_.sizes, .tolerance = 0, .placement = placement_},
                             runner);
  Latitude latitude = latitude_of(complete, runner);
  // The call's class of sizes may get another schedule from the recipes.
  latitude.reorders_sums |= schedule.trace().steps.empty() && !complete.plan().signature.sizes.empty();
  const Expected& wanted = expected(latitude);
  testing::Call call = {.placement = placement_, .in_place = !problem_.options.in_place.empty()};
  for (const Source& argument : problem_.arguments) {
    call.shapes.push_back(at_the_call(argument.shape));
    testing::Elements& elements = call.arguments.emplace_back();
    if (!argument.data) continue;
    for (const Possible& known : wanted.at(argument.id))
      elements.push_back({known.integer.value_or(0), known.may_be_nan ? NAN : known.low});
  }
  const std::vector<testing::Elements> outputs = testing::run(schedule, call, runner);
  std::string fault;
  for (size_t n = 0; n < outputs.size() && fault.empty(); ++n) {
    const Source& argument = problem_.arguments[n];
    if (argument.element) fault = compare(argument, outputs[n], wanted.at(argument.id));
  }
  return fault;
}

std::string Judge::compare(const Source& output, const testing::Elements& got,
                           const std::vector<Possible>& wanted) {
  const DType type = output.type;
  if (output.tensor().dtype() != type)
    return fmt::format("{} is {}, not {}", output.tensor().name(), name_of(output.tensor().dtype()),
                       name_of(type));
  std::vector<int64_t> wrong;
  for (int64_t n = 0; n < std::ssize(wanted); ++n) {
    const bool is_bounded = is_float(type) && std::isfinite(wanted[n].high - wanted[n].low);
    ++(wanted[n].is_exact(type) ? checked_.to_the_bit
       : is_bounded             ? checked_.within_bounds
                                : checked_.not_at_all);
    if (!wanted[n].allows(got[n], type)) wrong.push_back(n);
  }
  if (wrong.empty()) return "";
  return fmt::format("{} is {}, not {} ({} of {} elements are wrong)",
                     testing::element_name(output.tensor().name(), at_the_call(output.shape), wrong[0]),
                     testing::number_text(type, got[wrong[0]]), wanted[wrong[0]].str(type), wrong.size(),
                     wanted.size());
}

}  // namespace lanewise::fuzz
