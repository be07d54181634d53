#include "targets/build/simulate.h"

#include <algorithm>

#include "ir/interpreter/interpreter.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"
#include "targets/build/check_call.h"
#include "targets/build/completion.h"
#include "targets/build/target.h"

namespace lanewise {
namespace {

std::optional<ir::Program> variant_for(targets::Completion& completion, const targets::CheckedCall& call) {
  const ir::Exprs& sizes = completion.plan().signature.sizes;
  const auto size_of = [&](const ir::Expr& var) {
    return call.sizes.at(std::ranges::find(sizes, var) - sizes.begin());
  };
  for (const ir::Assumptions& assumptions : completion.variants()) {
    if (assumptions.packed && !call.packed) continue;
    ir::Program program = completion.lower(assumptions);
    if (!program.condition.defined() || ir::evaluate(program.condition, size_of) != 0) return program;
  }
  return std::nullopt;
}

std::optional<ir::Program> variant_of_size_class(const targets::Completion& general,
                                                 const targets::CheckedCall& call) {
  runtime::CallClass calls;
  for (const int64_t size : call.sizes) calls.push_back(runtime::class_of_size(size));
  if (calls.empty() || std::ranges::min(calls) == 0 || !call.packed || !general.depends_on_sizes())
    return std::nullopt;
  std::optional<targets::Completion> own = general.for_class(calls);
  return own ? variant_for(*own, call) : std::nullopt;
}

void check_and_interpret(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options) {
  const targets::Target target = targets::find_target(options.target);
  const Machine& machine = target.machine;
  targets::Completion completion(schedule, machine);
  const targets::CheckedCall call = targets::check_call(completion.plan().signature, arguments);
  ir::Invocation invocation = {.sizes = call.sizes, .wave_size = machine.wave_size, .print = options.print};
  for (size_t n = 0; n < arguments.size(); ++n) {
    ir::ArgumentValue& value =
        invocation.arguments.emplace_back(ir::ArgumentValue{.scalar = call.scalars[n]});
    if (const ArrayView* array = arguments[n].array()) {
      value.data = array->address();
      value.strides.assign(array->strides.begin(), array->strides.begin() + array->rank);
    }
  }
  std::optional<ir::Program> program =
      target.has_size_classes ? variant_of_size_class(completion, call) : std::nullopt;
  if (!program) program = variant_for(completion, call);
  if (!program) ir::internal_error("no variant accepts a valid call");
  ir::interpret(*program, invocation);
}

}  // namespace

void simulate(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options) {
  ir::with_large_stack([&] { check_and_interpret(schedule, arguments, options); });
}

}  // namespace lanewise
