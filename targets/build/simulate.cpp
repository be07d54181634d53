#include "targets/build/simulate.h"

#include <algorithm>

#include "codegen/lower/lower.h"
#include "ir/interpreter/interpreter.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"
#include "targets/build/build.h"
#include "targets/build/check_call.h"
#include "targets/build/completion.h"

namespace lanewise {
namespace {

ir::Program variant_for(targets::Completion& completion, const targets::CheckedCall& call) {
  const ir::Plan& plan = completion.plan();
  const ir::Exprs& sizes = plan.signature.sizes;
  const auto size_of = [&](const ir::Expr& var) {
    return call.sizes.at(std::ranges::find(sizes, var) - sizes.begin());
  };
  for (const ir::Assumptions& assumptions : codegen::variants(plan)) {
    if (assumptions.packed && !call.packed) continue;
    ir::Program program = completion.lower(assumptions);
    if (!program.condition.defined() || ir::evaluate(program.condition, size_of) != 0) return program;
  }
  ir::internal_error("no variant accepts a valid call");
}

void check_and_interpret(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options) {
  const Machine machine = machine_of(options.target);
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
  ir::interpret(variant_for(completion, call), invocation);
}

}  // namespace

void simulate(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options) {
  ir::with_large_stack([&] { check_and_interpret(schedule, arguments, options); });
}

}  // namespace lanewise
