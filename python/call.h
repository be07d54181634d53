#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "python/frameworks.h"
#include "targets/runtime/call_argument.h"

namespace lanewise::python {

using Objects = std::span<PyObject* const>;
Objects objects_of(py::handle tuple);
CallArgument to_argument(const Number& number);

/// The Python arguments of one call, as the runtime takes them. The runtime checks them.
class Call {
 public:
  using OutputsFor = std::function<std::vector<OutputInfo>(CallArguments inputs)>;

  /// `objects` are all the arguments, or only the inputs; then the outputs are made, beside the first array.
  Call(const std::vector<ArgumentInfo>& expected, Objects objects, const OutputsFor& outputs_for,
       std::optional<Stream> stream = {});

  [[nodiscard]] CallArguments arguments() const { return arguments_; }
  [[nodiscard]] Stream stream() const { return stream_.value_or(Stream()); }
  /// These go around the launch, without the GIL. They wait if an array's framework hides its stream: all
  /// that it promises is to order its earlier work before the default stream's.
  void start() const;
  void finish() const;
  /// Call it last, with the GIL. Tells the frameworks that ask what was written, and returns the output that
  /// was made, a tuple of several, or None.
  [[nodiscard]] py::object conclude() const;

 private:
  CallArgument convert(const ArgumentInfo& expected, py::handle object, bool is_new = false);
  void join_stream(const ArgumentInfo& expected, const Framework& framework, py::handle array, Device device);
  void make_outputs(const std::vector<ArgumentInfo>& expected, const std::vector<OutputInfo>& outputs);

  std::vector<CallArgument> arguments_;
  std::vector<py::object> owners_, outputs_;
  std::vector<std::pair<py::handle, py::handle>> write_notes_;  // a framework's note_write, and its array
  py::handle first_array_;
  std::optional<Stream> stream_;
  bool stream_is_given_;
  const ArgumentInfo* stream_source_ = nullptr;
  Device stream_device_;
  std::optional<Device> must_wait_for_;
};

}  // namespace lanewise::python
