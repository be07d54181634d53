#include "targets/runtime/contract.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/scalar.h"
#include "targets/runtime/saturating.h"
#include "targets/runtime/scratch.h"

namespace lanewise::runtime {
namespace {

using Role = ArgumentInfo::Role;

[[noreturn]] void refuse_count(const Contract& contract, size_t got, bool inputs_only) {
  std::vector<std::string_view> names;
  for (const ArgumentInfo& argument : contract.arguments) {
    if (!inputs_only || argument.role != Role::output) names.emplace_back(argument.name);
  }
  throw CallError(fmt::format("kernel '{}': expected {} {}{} ({}), got {}", contract.name, names.size(),
                              inputs_only ? "input" : "argument", names.size() == 1 ? "" : "s",
                              fmt::join(names, ", "), got));
}

/// " (with n = 4 from 'A')", for the first `count` sizes.
std::string size_origins(const Contract& contract, const int64_t* sizes, size_t count) {
  std::vector<std::string> parts;
  for (size_t n = 0; n < count; ++n) {
    const Contract::Size& size = contract.sizes[n];
    parts.push_back(
        fmt::format("{} = {} from '{}'", size.name, sizes[n], contract.arguments[size.argument].name));
  }
  return parts.empty() ? "" : fmt::format(" (with {})", fmt::join(parts, ", "));
}

Extents shape_of(const Contract& contract, size_t argument, const int64_t* sizes) {
  Extents shape;
  shape.reserve(contract.shapes[argument].size());
  for (const Formula& extent : contract.shapes[argument]) shape.push_back(extent(sizes));
  return shape;
}

[[noreturn]] void refuse_shape(const Contract& contract, size_t n, const ArrayView& array,
                               const int64_t* sizes) {
  const std::string& declared = contract.arguments[n].shape;
  std::string expected = to_string(shape_of(contract, n, sizes));
  if (expected != declared) {
    expected =
        fmt::format("{} = {}{}", declared, expected, size_origins(contract, sizes, contract.sizes.size()));
  }
  refuse(contract, n, fmt::format("expected shape {}, got {}", expected, to_string(array.extents())));
}

[[noreturn]] void refuse_array(const Contract& contract, size_t n, const CallArgument& passed) {
  const ArrayView* array = passed.array();
  const ArgumentInfo& wanted = contract.arguments[n];
  const std::string_view dtype = name_of(wanted.dtype);
  if (array == nullptr) {
    refuse(contract, n,
           fmt::format("expected an array of {} with shape {}, got a number", dtype, wanted.shape));
  }
  if (array->dtype != wanted.dtype) {
    refuse(contract, n, fmt::format("expected dtype {}, got {}", dtype, name_of(array->dtype)));
  }
  const bool printable = array->rank >= 0 && array->rank <= ir::limits::rank;
  refuse(
      contract, n,
      fmt::format("expected shape {} of rank {}, got {} of rank {}{}", wanted.shape, wanted.rank,
                  printable ? to_string(array->extents()) : "one", array->rank,
                  passed.lacks_shape ? "; give flat elements their shape with view(elements, shape)" : ""));
}

/// The number as a `dtype`, if it is one. Floats may round, but not overflow.
template <class Number>
std::optional<ir::Scalar> represent(Number number, DType dtype) {
  if (is_float(dtype)) {
    const auto real = static_cast<double>(number);
    const ir::Scalar rounded = ir::convert({.real = real}, f64, dtype);
    return std::isinf(rounded.real) && !std::isinf(real) ? std::nullopt : std::optional(rounded);
  }
  if constexpr (std::is_floating_point_v<Number>) {
    return std::nullopt;
  } else {
    const int64_t lowest = ir::lowest(dtype).integer;
    const auto highest = static_cast<uint64_t>(ir::highest(dtype).integer);
    if (std::cmp_less(+number, lowest) || std::cmp_greater(+number, highest)) return std::nullopt;
    return ir::Scalar{.integer = static_cast<int64_t>(number)};
  }
}

int64_t scalar_bytes(const Contract& contract, size_t n, const CallArgument& passed) {
  const DType dtype = contract.arguments[n].dtype;
  const auto encode = [&]<class Value>(const Value& value) -> int64_t {
    if constexpr (std::is_same_v<Value, ArrayView>) {
      refuse(contract, n, fmt::format("expected a number of type {}, got an array", name_of(dtype)));
    } else {
      const std::optional<ir::Scalar> scalar = represent(value, dtype);
      if (!scalar) {
        const bool fraction = std::is_floating_point_v<Value> && !is_float(dtype);
        refuse(contract, n,
               fmt::format("expected {} in the range of {}, got {}{}",
                           is_float(dtype) ? "a number" : "an integer", name_of(dtype),
                           fraction ? "the float " : "", value));
      }
      int64_t bytes = 0;
      ir::write_scalar(dtype, *scalar, &bytes);
      return bytes;
    }
  };
  return std::visit(encode, passed.value);
}

void solve_sizes(const Contract& contract, CallArguments arguments, int64_t* sizes) {
  for (size_t n = 0; n < contract.sizes.size(); ++n) {
    const Contract::Size& size = contract.sizes[n];
    const ArrayView& array = *arguments[size.argument].array();
    const int64_t scaled =
        saturating_add(array.shape[size.dimension], saturating_multiply(size.rest(sizes), -1));
    sizes[n] = size.scale == 1 ? scaled : ir::floor_div(scaled, size.scale);
    if (saturating_multiply(sizes[n], size.scale) == scaled && sizes[n] >= size.lowest &&
        sizes[n] <= size.highest)
      continue;
    refuse(contract, size.argument,
           fmt::format("expected shape {}{}, got {}, which no whole {} from {} to {} gives",
                       contract.arguments[size.argument].shape, size_origins(contract, sizes, n),
                       to_string(array.extents()), size.name, size.lowest, size.highest));
  }
}

/// With `inputs_only`, the places of the outputs in `arguments` are not read.
void check(const Contract& contract, CallArguments arguments, int64_t* sizes, int64_t* scalars,
           bool inputs_only) {
  for (size_t n = 0; n < arguments.size(); ++n) {
    const ArgumentInfo& wanted = contract.arguments[n];
    const ArrayView* array = arguments[n].array();
    if (wanted.role == Role::scalar) {
      scalars[n] = scalar_bytes(contract, n, arguments[n]);
    } else if (!inputs_only || wanted.role == Role::input) {
      if (array == nullptr || array->dtype != wanted.dtype || array->rank != wanted.rank)
        refuse_array(contract, n, arguments[n]);
    }
  }
  solve_sizes(contract, arguments, sizes);
  for (size_t n = 0; n < arguments.size(); ++n) {
    const ArrayView* array = arguments[n].array();
    for (int d = 0; array != nullptr && d < array->rank; ++d) {
      if (array->shape[d] != contract.shapes[n][d](sizes)) refuse_shape(contract, n, *array, sizes);
    }
  }
  for (const Contract::Requirement& requirement : contract.requirements) {
    if (requirement.condition(sizes) != 0) continue;
    throw CallError(fmt::format("kernel '{}': {}{}", contract.name, requirement.message,
                                size_origins(contract, sizes, contract.sizes.size())));
  }
}

}  // namespace

void refuse(const Contract& contract, size_t argument, const std::string& problem) {
  throw CallError(fmt::format("kernel '{}', argument '{}': {}", contract.name,
                              contract.arguments[argument].name, problem));
}

void check_values(const Contract& contract, CallArguments arguments, int64_t* sizes, int64_t* scalars) {
  if (arguments.size() != contract.arguments.size()) refuse_count(contract, arguments.size(), false);
  check(contract, arguments, sizes, scalars, false);
}

Device common_device(const Contract& contract, CallArguments arguments, DeviceKind kind) {
  const ArrayView* first = nullptr;
  size_t first_place = 0;
  for (size_t n = 0; n < arguments.size(); ++n) {
    const ArrayView* array = arguments[n].array();
    if (array == nullptr || (first != nullptr && array->device == first->device)) continue;
    if (array->device.kind != kind && array->device.kind != DeviceKind::host) {
      const std::string other =
          kind == DeviceKind::host ? "" : fmt::format(" or on a {} device", name_of(kind));
      refuse(contract, n,
             fmt::format("expected an array on the host{}, got one on {}", other, array->device.str()));
    }
    if (first != nullptr) {
      refuse(contract, n,
             fmt::format("expected an array on the same device as '{}' ({}), got one on {}",
                         contract.arguments[first_place].name, first->device.str(), array->device.str()));
    }
    first = array;
    first_place = n;
  }
  return first != nullptr ? first->device : Device{};
}

std::vector<OutputInfo> outputs_for(const Contract& contract, CallArguments inputs) {
  const size_t count = contract.arguments.size();
  const size_t output_count = std::ranges::count(contract.arguments, Role::output, &ArgumentInfo::role);
  if (inputs.size() + output_count != count) refuse_count(contract, inputs.size(), true);
  for (const Contract::Size& size : contract.sizes) {
    if (contract.arguments[size.argument].role != Role::output) continue;
    refuse(contract, size.argument,
           fmt::format("the inputs do not tell its size '{}', so pass the outputs too", size.name));
  }
  std::vector<CallArgument> arguments(count);
  for (size_t n = 0, next = 0; n < count; ++n) {
    if (contract.arguments[n].role != Role::output) arguments[n] = inputs[next++];
  }
  const Scratch<int64_t> sizes(contract.sizes.size()), scalars(count);
  check(contract, arguments, sizes.data(), scalars.data(), true);

  std::vector<OutputInfo> outputs;
  for (size_t n = 0; n < count; ++n) {
    if (contract.arguments[n].role != Role::output) continue;
    Extents shape = shape_of(contract, n, sizes.data());
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
      refuse(contract, n,
             fmt::format("its shape {} would be {}{}", contract.arguments[n].shape, to_string(shape),
                         size_origins(contract, sizes.data(), contract.sizes.size())));
    }
    outputs.push_back({static_cast<int>(n), contract.arguments[n].dtype, std::move(shape)});
  }
  return outputs;
}

}  // namespace lanewise::runtime
