#include "dsl/schedule/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "dsl/schedule/needed_computes.h"
#include "dsl/schedule/staging.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/plan/queries.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using Role = ir::Argument::Role;

void add_argument(ir::Plan& plan, const Argument& given) {
  ir::Binding binding;
  ir::Argument argument;
  if (const auto* tensor = std::get_if<Tensor>(&given)) {
    binding.buffer = tensor->buffer();
    argument = {tensor->name(), binding.buffer->definition ? Role::output : Role::input, tensor->dtype(),
                binding.buffer->shape};
    if (binding.buffer->space != Space::global) {
      throw DefinitionError(fmt::format("{} is a schedule's copy, and cannot be an argument", argument.name));
    }
  } else {
    binding.scalar = std::get<ScalarArgument>(given).node();
    argument = {binding.scalar->var->name, Role::scalar, binding.scalar->dtype()};
  }
  const auto is_same = [&](const ir::Binding& other) {
    return other.buffer == binding.buffer && other.scalar == binding.scalar;
  };
  if (std::ranges::any_of(plan.bindings, is_same)) {
    throw DefinitionError(fmt::format("{} is listed twice among the arguments", argument.name));
  }
  plan.bindings.push_back(binding);
  plan.signature.arguments.push_back(argument);
  if (argument.role == Role::output) plan.signature.name = argument.name;
}

void add_in_place(ir::Plan& plan, const Tensor& output, const Tensor& input) {
  std::vector<ir::Argument>& arguments = plan.signature.arguments;
  const auto position = [&](const Tensor& tensor, Role role) {
    const auto n =
        std::ranges::find(plan.bindings, tensor.buffer(), &ir::Binding::buffer) - plan.bindings.begin();
    if (n < std::ssize(arguments) && arguments[n].role == role) return static_cast<int>(n);
    throw DefinitionError(fmt::format("in_place maps outputs to inputs, and {} is not one of the kernel's {}",
                                      tensor.name(), role == Role::output ? "outputs" : "inputs"));
  };
  const int to = position(output, Role::output), from = position(input, Role::input);
  if (output.dtype() != input.dtype() || output.buffer()->shape != input.buffer()->shape) {
    throw DefinitionError(fmt::format("{} cannot be in place of {}: one is {}{}, and the other {}{}",
                                      output.name(), input.name(), name_of(output.dtype()),
                                      ir::to_string(output.buffer()->shape), name_of(input.dtype()),
                                      ir::to_string(input.buffer()->shape)));
  }
  if (arguments[to].in_place_of >= 0 || std::ranges::count(arguments, from, &ir::Argument::in_place_of) > 0) {
    throw DefinitionError(fmt::format("in_place names {} or {} twice", output.name(), input.name()));
  }
  arguments[to].in_place_of = from;
}

/// Lists the sizes in an order in which each can be read from some dimension. Inputs come first, so that the
/// shapes of outputs follow from them wherever they can.
void add_sizes(ir::Signature& signature) {
  const auto is_known = [&](const ir::Expr& size) { return std::ranges::count(signature.sizes, size) > 0; };
  const auto learn_from = [&](Role role) {
    for (const ir::Argument& argument : signature.arguments) {
      for (const ir::Expr& extent : argument.role == role ? argument.shape : ir::Exprs{}) {
        ir::Exprs unknown = ir::free_variables(extent);
        std::erase_if(unknown, is_known);
        if (unknown.size() != 1) continue;
        const int64_t coefficient = ir::Affine(extent).coefficient_of(unknown[0]);
        if (coefficient == 0 || ir::uses(extent - unknown[0] * coefficient, unknown[0])) continue;
        signature.sizes.push_back(unknown[0]);
        return true;
      }
    }
    return false;
  };
  while (learn_from(Role::input) || learn_from(Role::output)) {
  }
}

void check_is_given(const ir::Plan& plan, const ir::Expr& e, const std::string& user,
                    const std::vector<ir::Buffer>& selves = {}) {
  ir::for_each_node(e, [&](const ir::Expr& node) {
    const bool is_input =
        node->buffer && !node->buffer->definition && std::ranges::count(selves, node->buffer) == 0;
    const bool is_scalar = node->op == ir::Op::Var && !ir::is_index(node);
    if ((is_input && !ir::is_argument(plan, node->buffer)) ||
        (is_scalar && std::ranges::count(plan.bindings, node, &ir::Binding::scalar) == 0)) {
      throw DefinitionError(fmt::format("{} reads {}, which is missing from the kernel's arguments", user,
                                        is_input ? node->buffer->name : node->var->name));
    }
    if (node->op == ir::Op::Var && ir::is_size(node) && std::ranges::count(plan.signature.sizes, node) == 0) {
      throw DefinitionError(
          fmt::format("{0} needs the size {1}, which no argument's shape gives; some dimension must "
                      "be {1}, or a * {1} + b",
                      user, node->var->name));
    }
  });
}

void add_compute(ScheduleState& state, const std::vector<ir::Buffer>& tuple) {
  ir::Plan& plan = state.plan;
  const ir::Buffer& compute = tuple[0];
  const ir::Definition& definition = *compute->definition;
  for (const ir::Expr& e : ir::expressions_of(definition))
    check_is_given(plan, e, compute->name, definition.selves);
  for (const ir::Expr& axis : definition.axes) check_is_given(plan, axis->var->extent, compute->name);
  if (definition.repetition) check_is_given(plan, definition.repetition->steps, compute->name);
  for (const ir::Expr& extent : compute->shape) check_is_given(plan, extent, compute->name);
  for (const auto& [condition, message] : definition.requirements) {
    if (std::ranges::count(plan.signature.requirements, condition, &ir::Requirement::condition) > 0) continue;
    plan.signature.requirements.push_back({condition, message});
  }
  for (ir::Stage& stage : stages_of(tuple)) {
    state.add_loops(stage);
    for (const ir::Result& result : stage.results) {
      if (!ir::is_argument(plan, result.buffer)) state.tensors.push_back({Tensor(result.buffer)});
    }
    plan.stages.push_back(std::move(stage));
  }
}

void start_trace(ScheduleState& state) {
  std::unordered_map<ir::Buffer, Trace::Ref> refs;
  for (const TensorRecord& record : state.tensors) {
    state.trace.tensors.push_back(
        refs[record.tensor.buffer()] = {static_cast<int>(state.trace.tensors.size()), record.tensor.name()});
  }
  for (const ir::Stage& stage : state.plan.stages) {
    state.trace.stages.push_back({refs[stage.results[0].buffer]});
    for (const ir::PlannedLoop& loop : stage.loops)
      state.trace.stages.back().loops.push_back({loop.id, loop.name});
  }
}

}  // namespace

ir::PlannedLoop ScheduleState::new_loop(std::string name, ir::AxisKind kind) {
  static std::atomic<uint64_t> origins = 1;
  const auto id = static_cast<ir::LoopId>(loops.size());
  loops.push_back({{id, name, origins++}});
  return {id, std::move(name), kind};
}

void ScheduleState::add_loops(ir::Stage& stage) {
  for (ir::Axis& axis : stage.axes) {
    const ir::PlannedLoop loop = new_loop(axis.var->var->name, axis.kind);
    axis.loop = loop.id;
    const bool goes_first = stage.launch_per_step && axis.kind == ir::AxisKind::ordered;
    stage.loops.insert(goes_first ? stage.loops.begin() : stage.loops.end(), loop);
  }
}

ScheduleState initial_state(const Arguments& arguments, const ScheduleOptions& options) {
  ScheduleState state;
  ir::Plan& plan = state.plan;
  for (const Argument& argument : arguments) {
    add_argument(plan, argument);
    if (const auto* tensor = std::get_if<Tensor>(&argument)) state.tensors.push_back({*tensor});
  }
  if (std::ranges::count(plan.signature.arguments, Role::output, &ir::Argument::role) == 0) {
    throw DefinitionError("a kernel needs an output: list at least one compute among its arguments");
  }
  for (const auto& [output, input] : options.in_place) add_in_place(plan, output, input);
  add_sizes(plan.signature);
  for (const ir::Argument& argument : plan.signature.arguments) {
    for (const ir::Expr& extent : argument.shape) check_is_given(plan, extent, argument.name);
  }
  NeededComputes needed = computes_for(plan.bindings);
  for (const std::vector<ir::Buffer>& tuple : needed.tuples) add_compute(state, tuple);
  plan.repetitions = std::move(needed.repetitions);
  start_trace(state);
  return state;
}

}  // namespace lanewise::dsl
