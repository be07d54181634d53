#include "tests/support/run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "targets/build/build.h"
#include "targets/build/simulate.h"

namespace lanewise::testing {
namespace {

using Role = ir::Argument::Role;

CallArgument as_number(DType type, ir::Scalar value) {
  if (is_float(type)) return value.real;
  if (type == bool_) return value.integer != 0;
  return type == u64 ? CallArgument(static_cast<uint64_t>(value.integer)) : CallArgument(value.integer);
}

/// One call of a schedule on one runner.
class Run {
 public:
  Run(const Schedule& schedule, const Call& call, const std::string& runner)
      : call_(call), declared_(schedule.plan().signature.arguments) {
    for (size_t n = 0; n < declared_.size(); ++n) {
      arrays_.emplace_back(declared_[n].dtype, call.shapes[n], call.placement, !runner.starts_with("opencl"));
      if (declared_[n].role != Role::output) arrays_[n].assign(call.arguments[n]);
    }
    std::vector<GuardedArray> before = arrays_;
    std::vector<ArrayView> views;
    for (GuardedArray& array : arrays_) views.push_back(array.view());
    if (constexpr std::string_view prefix = "simulate:"; runner.starts_with(prefix)) {
      simulate(schedule, arguments(views), {.target = runner.substr(prefix.size())});
    } else {
      launch(build(schedule, runner), views);
    }
    for (size_t n = 0; n < declared_.size(); ++n) {
      if (!arrays_[n].guards_intact())
        throw StrayWrite(fmt::format("bytes around {} were written", declared_[n].name));
      if (!holds_an_output(n) && arrays_[n].bytes() != before[n].bytes())
        throw StrayWrite(fmt::format("the array for {} was changed", declared_[n].name));
    }
  }

  [[nodiscard]] std::vector<Elements> outputs() const {
    std::vector<Elements> result(declared_.size());
    for (size_t n = 0; n < declared_.size(); ++n) {
      if (declared_[n].role == Role::output) result[n] = arrays_[holder_of(n)].elements();
    }
    return result;
  }

 private:
  [[nodiscard]] size_t holder_of(size_t position) const {
    const int input = declared_[position].in_place_of;
    return call_.in_place && input >= 0 ? input : position;
  }

  [[nodiscard]] bool holds_an_output(size_t position) const {
    for (size_t n = 0; n < declared_.size(); ++n) {
      if (declared_[n].role == Role::output && holder_of(n) == position) return true;
    }
    return false;
  }

  [[nodiscard]] std::vector<CallArgument> arguments(const std::vector<ArrayView>& views) const {
    std::vector<CallArgument> result;
    for (size_t n = 0; n < declared_.size(); ++n) {
      result.push_back(declared_[n].role == Role::scalar
                           ? as_number(declared_[n].dtype, call_.arguments[n][0])
                           : views[holder_of(n)]);
    }
    return result;
  }

  /// A device gets the guards and the poison too, which a call with host arrays would leave behind.
  void launch(const Kernel& kernel, std::vector<ArrayView> views) {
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

  const Call& call_;
  const std::vector<ir::Argument>& declared_;
  std::vector<GuardedArray> arrays_;
};

}  // namespace

std::vector<Elements> run(const Schedule& schedule, const Call& call, const std::string& runner) {
  return Run(schedule, call, runner).outputs();
}

std::string element_name(const std::string& tensor, const Extents& shape, int64_t position) {
  Extents indices = shape;
  for (int64_t d = std::ssize(indices); d-- > 0;)
    position /= std::exchange(indices[d], position % indices[d]);
  return fmt::format("{}[{}]", tensor, fmt::join(indices, ", "));
}

std::string number_text(DType type, ir::Scalar value) {
  if (is_float(type)) return fmt::to_string(value.real);
  return type == u64 ? fmt::to_string(static_cast<uint64_t>(value.integer)) : fmt::to_string(value.integer);
}

}  // namespace lanewise::testing
