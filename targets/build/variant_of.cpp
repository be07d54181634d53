#include "targets/build/variant_of.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/visit.h"
#include "targets/build/formula_of.h"

namespace lanewise::targets {
namespace {

using runtime::Contract;
using runtime::Formula;

FormulaInputs inputs_of(const ir::Program& program, const runtime::InputNumbers& numbers) {
  FormulaInputs inputs;
  for (size_t n = 0; n < program.signature.sizes.size(); ++n) inputs[program.signature.sizes[n]] = n;
  for (size_t n = 0; n < program.bindings.size(); ++n) {
    const ir::Exprs& strides = program.bindings[n].strides;
    for (size_t d = 0; d < strides.size(); ++d) inputs[strides[d]] = numbers.stride(n, d);
    if (const ir::Expr& scalar = program.bindings[n].scalar; scalar.defined())
      inputs[scalar] = numbers.origin(n);
  }
  for (const ir::Launch& launch : program.launches) {
    if (launch.step.defined()) inputs[launch.step] = numbers.step();
  }
  for (const ir::LaunchLoop& loop : program.loops) {
    inputs[loop.step] =
        numbers.loop_step(std::ranges::count_if(program.loops, [&](const ir::LaunchLoop& outer) {
          return outer.first < loop.first && loop.last <= outer.last;
        }));
  }
  return inputs;
}

class VariantWriter {
 public:
  VariantWriter(const ir::Program& program, const Contract& contract, DeviceKind kind)
      : program_(program),
        numbers_(contract),
        inputs_(inputs_of(program, numbers_)),
        has_access_flags_(kind == DeviceKind::opencl),
        takes_origins_(kind == DeviceKind::opencl && !program.assumptions.packed) {
    for (int n = 0; n < std::ssize(program.bindings); ++n) {
      const ir::Binding& binding = program.bindings[n];
      if (binding.buffer) places_[binding.buffer] = n;
      if (binding.scalar.defined()) scalars_[binding.scalar] = n;
    }
  }

  runtime::Variant write(const Machine& machine) && {
    variant_.packed = program_.assumptions.packed;
    variant_.condition = formula_of(program_.condition, inputs_);
    variant_.max_grid = machine.max_grid;
    place_workspace();
    for (const ir::LaunchLoop& loop : program_.loops) variant_.loops.push_back(translate(loop));
    for (const ir::Launch& launch : program_.launches) variant_.launches.push_back(translate(launch));
    return std::move(variant_);
  }

 private:
  /// Numbers the workspace in order of first use.
  void place_workspace() {
    const auto lifetimes = ir::lifetimes_in(program_);
    std::vector<ir::Buffer> used = program_.workspace;
    std::erase_if(used, [&](const ir::Buffer& buffer) { return !lifetimes.contains(buffer); });
    std::ranges::sort(used, {}, [&](const ir::Buffer& buffer) {
      return std::pair(lifetimes.at(buffer).first, buffer->serial);
    });
    for (const ir::Buffer& buffer : used) {
      const auto [first, last] = lifetimes.at(buffer);
      places_[buffer] = static_cast<int>(program_.bindings.size() + variant_.workspace.size());
      variant_.workspace.push_back({formula_of(buffer->shape[0] * size_of(buffer->dtype), inputs_),
                                    static_cast<int>(first), static_cast<int>(last)});
    }
  }

  runtime::LaunchLoop translate(const ir::LaunchLoop& loop) {
    runtime::LaunchLoop result = {formula_of(loop.steps, inputs_), loop.first, loop.last,
                                  inputs_.at(loop.step)};
    for (const auto& [state, next] : loop.swaps)
      result.swaps.push_back({places_.at(state), places_.at(next)});
    return result;
  }

  std::vector<int> unread_buffers(const ir::Launch& launch) {
    std::unordered_set<ir::Buffer> read;
    for (const ir::Expr& load : ir::loads_in(launch.body)) read.insert(load->buffer);
    ir::for_each_stmt(launch.body, [&](const ir::Stmt& s) {
      if (const auto* atomic = ir::as<ir::Atomic>(s)) read.insert(atomic->buffer);
    });
    std::vector<int> places;
    for (const ir::Buffer& buffer : launch.buffers) {
      if (!read.contains(buffer)) places.push_back(places_.at(buffer));
    }
    return places;
  }

  runtime::Launch translate(const ir::Launch& launch) {
    runtime::Launch result{.name = launch.name,
                           .block = launch.block,
                           .steps = formula_of(launch.steps, inputs_),
                           .only_copies = launch.only_copies};
    for (size_t axis = 0; axis < launch.grid.size(); ++axis)
      result.grid[axis] = formula_of(launch.grid[axis], inputs_);
    for (const ir::Buffer& buffer : launch.buffers) result.buffers.push_back(places_.at(buffer));
    if (has_access_flags_) result.unread = unread_buffers(launch);
    for (const auto& [var, value] : launch.parameters) {
      const int bytes = ir::is_index(var) ? launch.index_bits / 8 : size_of(var->dtype());
      if (scalars_.contains(value)) {
        result.parameters.push_back({.scalar = scalars_.at(value), .bytes = bytes});
      } else {
        result.parameters.push_back({.index = formula_of(value, inputs_), .bytes = bytes});
      }
    }
    ir::Substitution on_host;
    for (const auto& [var, value] : launch.parameters) on_host[var] = value;
    for (const ir::TmaCopy& copy : ir::tensor_maps(launch)) {
      runtime::Launch::TensorMap& map = result.tensor_maps.emplace_back();
      map.buffer =
          static_cast<int>(std::ranges::find(launch.buffers, copy.tensor->buffer) - launch.buffers.begin());
      map.element_bytes = copy.tensor->type.bytes();
      map.box = copy.box;
      for (const ir::Expr& extent : ir::substitute(copy.shape, on_host))
        map.shape.push_back(formula_of(extent, inputs_));
      for (const ir::Expr& stride : ir::substitute(copy.strides, on_host))
        map.strides.push_back(formula_of(stride, inputs_));
    }
    for (size_t n = 0; takes_origins_ && n < result.buffers.size(); ++n) {
      Formula& origin = result.parameters.emplace_back().index;
      if (result.buffers[n] >= std::ssize(program_.bindings)) continue;
      origin.steps.push_back({Formula::Op::input, static_cast<int64_t>(numbers_.origin(result.buffers[n]))});
    }
    return result;
  }

  const ir::Program& program_;
  runtime::InputNumbers numbers_;
  FormulaInputs inputs_;
  bool has_access_flags_, takes_origins_;
  std::unordered_map<ir::Buffer, int> places_;
  std::unordered_map<ir::Expr, int> scalars_;
  runtime::Variant variant_;
};

}  // namespace

Formula condition_of(const ir::Program& program, const Contract& contract) {
  return formula_of(program.condition, inputs_of(program, runtime::InputNumbers(contract)));
}

runtime::Variant variant_of(const ir::Program& program, const Contract& contract, const Machine& machine,
                            DeviceKind kind) {
  return VariantWriter(program, contract, kind).write(machine);
}

}  // namespace lanewise::targets
