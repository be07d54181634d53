#include <algorithm>
#include <limits>
#include <utility>

#include "targets/runtime/driver.h"
#include "targets/runtime/saved.h"

namespace lanewise::runtime {
namespace {

using Role = ArgumentInfo::Role;
using std::ranges::all_of;

bool is_index(int64_t n, size_t count) { return n >= 0 && static_cast<size_t>(n) < count; }
bool is_positive_int(int64_t n) { return n > 0 && n <= std::numeric_limits<int>::max(); }

bool all_valid(std::span<const Formula> formulas, size_t inputs) {
  return all_of(formulas, [&](const Formula& formula) { return formula.is_valid(inputs); });
}

bool is_consistent(const Contract& contract) {
  const size_t count = contract.arguments.size(), sizes = contract.sizes.size();
  if (contract.shapes.size() != count ||
      std::ranges::count(contract.arguments, Role::output, &ArgumentInfo::role) == 0)
    return false;
  for (size_t n = 0; n < count; ++n) {
    const ArgumentInfo& argument = contract.arguments[n];
    const int highest_rank = argument.role == Role::scalar ? 0 : ir::limits::rank;
    if (argument.role > Role::scalar || !is_tensor_type(argument.dtype) || argument.rank > highest_rank)
      return false;
    if (argument.rank != std::ssize(argument.extents)) return false;
    if (argument.in_place_of != -1 && !is_index(argument.in_place_of, count)) return false;
    if (argument.rank != std::ssize(contract.shapes[n]) || !all_valid(contract.shapes[n], sizes))
      return false;
  }
  for (size_t n = 0; n < sizes; ++n) {
    const Contract::Size& size = contract.sizes[n];
    if (!is_index(size.argument, count) || !is_index(size.dimension, contract.shapes[size.argument].size()))
      return false;
    if (size.scale == 0 || !size.rest.is_valid(n)) return false;
  }
  return all_of(contract.requirements,
                [&](const auto& requirement) { return requirement.condition.is_valid(sizes); });
}

bool is_consistent(const Contract& contract, const Variant& variant, size_t inputs, int index) {
  const Launch& launch = variant.launches[index];
  const size_t count = contract.arguments.size();
  const auto is_scalar = [&](int n) {
    return is_index(n, count) && contract.arguments[n].role == Role::scalar;
  };
  const auto is_buffer = [&](int n) {
    if (!is_index(n, count + variant.workspace.size())) return false;
    if (is_index(n, count)) return !is_scalar(n);
    return variant.workspace[n - count].first <= index && index <= variant.workspace[n - count].last;
  };
  const auto is_parameter = [&](const Launch::Parameter& parameter) {
    return is_index(parameter.bytes - int64_t{1}, sizeof(int64_t)) &&
           (parameter.scalar < 0 ? parameter.index.is_valid(inputs) : is_scalar(parameter.scalar));
  };
  const auto is_map = [&](const Launch::TensorMap& map) {
    const size_t rank = map.box.size();
    return is_index(map.buffer, launch.buffers.size()) &&
           is_index(map.element_bytes - int64_t{1}, sizeof(int64_t)) && rank > 0 &&
           rank <= TensorView::most_dimensions && map.shape.size() == rank && map.strides.size() == rank &&
           all_valid(map.shape, inputs) && all_valid(map.strides, inputs);
  };
  const int64_t shared_bytes = variant.compiled.launches[index].dynamic_shared_bytes;
  if (const int output = launch.only_copies;
      output != -1 &&
      (!is_index(output, count) || is_scalar(output) || contract.arguments[output].in_place_of < 0 ||
       is_scalar(contract.arguments[output].in_place_of)))
    return false;
  return all_of(launch.buffers, is_buffer) && all_of(launch.parameters, is_parameter) &&
         all_of(launch.tensor_maps, is_map) && all_of(launch.block, is_positive_int) &&
         all_valid(launch.grid, inputs) && launch.steps.is_valid(inputs) &&
         (shared_bytes == 0 || is_positive_int(shared_bytes));
}

bool is_consistent(const Contract& contract, const Variant& variant, const LaunchLoop& loop) {
  const InputNumbers numbers(contract);
  const auto is_held = [&](int64_t buffer) {
    const int64_t n = buffer - std::ssize(contract.arguments);
    return is_index(n, variant.workspace.size()) &&
           std::cmp_less_equal(variant.workspace[n].first, loop.first) &&
           std::cmp_less_equal(loop.last, variant.workspace[n].last);
  };
  return loop.first <= loop.last && loop.last < variant.launches.size() && loop.step > numbers.step() &&
         loop.step < numbers.count() && loop.steps.is_valid(numbers.count()) &&
         all_of(loop.swaps, [&](const auto& pair) { return all_of(pair, is_held); });
}

}  // namespace

bool is_consistent(const SavedKernel& kernel) {
  const Contract& contract = kernel.header.contract;
  if (kernel.header.kind > DeviceKind::opencl || !is_consistent(contract)) return false;
  if (kernel.variants.empty() || !kernel.variants[0].compiled.sources.contains("ir")) return false;
  const size_t inputs = InputNumbers(contract).count();
  const auto is_whole = [&](const Variant& variant) {
    if (!variant.condition.is_valid(inputs) || variant.launches.size() != variant.compiled.launches.size())
      return false;
    if (!std::ranges::is_sorted(variant.workspace, {}, &Workspace::first)) return false;
    if (!all_of(variant.loops,
                [&](const LaunchLoop& loop) { return is_consistent(contract, variant, loop); }))
      return false;
    for (int n = 0; n < std::ssize(variant.launches); ++n) {
      if (!is_consistent(contract, variant, inputs, n)) return false;
    }
    return all_of(variant.workspace,
                  [&](const Workspace& workspace) { return workspace.bytes.is_valid(inputs); });
  };
  return all_of(kernel.variants, is_whole) && all_of(kernel.classes, [&](const auto& entry) {
           return !entry.first.empty() && !entry.second.empty() && all_of(entry.second, is_whole);
         });
}

}  // namespace lanewise::runtime
