#include "targets/build/simulate.h"

#include <algorithm>

#include "codegen/lower/lower.h"
#include "dsl/recipes/recipes.h"
#include "ir/interpreter/interpreter.h"
#include "ir/visit.h"
#include "targets/build/build.h"
#include "targets/build/check_call.h"

namespace lanewise {
namespace {

ir::Program variant_for(const ir::Plan& plan, const Machine& machine, const targets::CheckedCall& call) {
  const ir::Exprs& sizes = plan.signature.sizes;
  const auto size_of = [&](const ir::Expr& var) {
    return call.sizes.at(std::ranges::find(sizes, var) - sizes.begin());
  };
  for (const ir::Assumptions& assumptions : codegen::variants(plan)) {
    if (assumptions.packed && !call.packed) continue;
    ir::Program program = codegen::lower(plan, machine, assumptions);
    if (!program.condition.defined() || ir::evaluate(program.condition, size_of) != 0) return program;
  }
  ir::internal_error("no variant accepts a valid call");
}

}  // namespace

void simulate(const Schedule& schedule, CallArguments arguments, const SimulateOptions& options) {
  const Machine machine = machine_of(options.target);
  const Schedule complete = dsl::apply_recipes(schedule, machine);
  const targets::CheckedCall call = targets::check_call(complete.plan().signature, arguments);
  ir::Invocation invocation = {.sizes = call.sizes, .wave_size = machine.wave_size, .print = options.print};
  for (size_t n = 0; n < arguments.size(); ++n) {
    ir::ArgumentValue& value =
        invocation.arguments.emplace_back(ir::ArgumentValue{.scalar = call.scalars[n]});
    if (const ArrayView* array = arguments[n].array()) {
      value.data = array->address();
      value.strides.assign(array->strides.begin(), array->strides.begin() + array->rank);
    }
  }
  ir::interpret(variant_for(complete.plan(), machine, call), invocation);
}

}  // namespace lanewise
