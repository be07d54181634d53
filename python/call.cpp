#include "python/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace lanewise::python {
namespace {

using Role = ArgumentInfo::Role;

bool is_output(const ArgumentInfo& argument) { return argument.role == Role::output; }

[[noreturn]] void refuse_count(const std::vector<ArgumentInfo>& expected, size_t count) {
  std::vector<std::string_view> all, inputs;
  for (const ArgumentInfo& argument : expected) {
    all.emplace_back(argument.name);
    if (!is_output(argument)) inputs.emplace_back(argument.name);
  }
  throw CallError(fmt::format("expected {} arguments ({}), or only the inputs ({}), but got {}", all.size(),
                              fmt::join(all, ", "), fmt::join(inputs, ", "), count));
}

std::string label(const ArgumentInfo& argument) { return fmt::format("argument '{}'", argument.name); }

}  // namespace

Objects objects_of(py::handle tuple) {
  return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<size_t>(PyTuple_GET_SIZE(tuple.ptr()))};
}

CallArgument to_argument(const Number& number) {
  return std::visit([](auto value) { return CallArgument(value); }, number);
}

Call::Call(const std::vector<ArgumentInfo>& expected, Objects objects, const OutputsFor& outputs_for,
           CallOptions options)
    : stream_(std::move(options.stream)), stream_is_given_(stream_.has_value()) {
  if (!options.uses_results) torch_mode_.emplace();
  const bool inputs_only = objects.size() != expected.size();
  if (inputs_only && objects.size() + std::ranges::count_if(expected, is_output) != expected.size()) {
    refuse_count(expected, objects.size());
  }
  arguments_.reserve(expected.size());
  for (const ArgumentInfo& argument : expected) {
    if (!inputs_only || !is_output(argument))
      arguments_.push_back(convert(argument, objects[arguments_.size()]));
  }
  if (inputs_only) make_outputs(expected, outputs_for(arguments_));
}

CallArgument Call::convert(const ArgumentInfo& expected, py::handle object, bool is_new) {
  if (expected.role == Role::scalar) {
    if (const std::optional<Number> number = to_number(object)) return to_argument(*number);
    throw CallError(expected_but_got(label(expected),
                                     fmt::format("a number of type {}", name_of(expected.dtype)), object));
  }
  const Framework* framework = Framework::of(object);
  if (framework == nullptr) {
    throw CallError(expected_but_got(
        label(expected), fmt::format("an array of {}{}", name_of(expected.dtype), expected.shape), object));
  }
  const std::optional<TorchTensors>& torch = framework->torch();
  if (torch && !torch_mode_) torch_mode_ = torch->current_mode();
  const ArrayUse use = {is_output(expected), is_new, torch_mode_.value_or(TorchMode())};
  ArrayView array = framework->view(object, use, owners_, [&] {
    return fmt::format("{} should be an array of {}{}, but", label(expected), name_of(expected.dtype),
                       expected.shape);
  });
  if (framework->is_immutable()) array.read_only = !is_new;
  // Autograd cannot have saved a tensor that is new.
  if (use.is_written && !framework->note_writes().is_none() && !(torch && is_new))
    write_notes_.emplace_back(framework->note_writes(), object);
  if (!first_array_) first_array_ = object;
  if (array.device.kind != DeviceKind::host) join_stream(expected, *framework, object, array.device);
  return array;
}

void Call::join_stream(const ArgumentInfo& expected, const Framework& framework, py::handle array,
                       Device device) {
  const std::optional<void*> current = framework.current_stream(array, device);
  if (!current) {
    must_wait_for_ = device;
  } else if (!stream_) {
    stream_ = Stream(*current);
    stream_source_ = &expected;
    stream_device_ = device;
  } else if (!stream_is_given_ && stream_->handle() != *current && device == stream_device_) {
    throw CallError(
        fmt::format("{} belongs to stream {}, but {} to stream {}; use one stream for both, or order them "
                    "yourself and pass stream=",
                    label(expected), *current, label(*stream_source_), stream_->handle()));
  }
}

void Call::make_outputs(const std::vector<ArgumentInfo>& expected, const std::vector<OutputInfo>& outputs) {
  const py::handle like = first_array_ ? first_array_ : py::handle(Py_None);
  const Framework& framework = first_array_ ? *Framework::of(like) : Framework::fallback();
  for (const OutputInfo& output : outputs) {
    const py::object& array = outputs_.emplace_back(framework.empty(like, output.shape, output.dtype));
    arguments_.insert(arguments_.begin() + output.position, convert(expected[output.position], array, true));
  }
}

void Call::start() const {
  if (must_wait_for_ && stream().handle() != nullptr) synchronize(*must_wait_for_);
}

void Call::finish() const {
  if (must_wait_for_) synchronize(*must_wait_for_, stream());
}

void Call::note_writes() const {
  for (const auto& [note, array] : write_notes_) call_python(note, py::make_tuple(array));
}

py::object Call::results() const {
  if (outputs_.empty()) return py::none();
  if (outputs_.size() == 1) return outputs_[0];
  return py::tuple(py::cast(outputs_));
}

}  // namespace lanewise::python
