#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/support/error.h"
#include "python/frameworks.h"
#include "targets/runtime/call_argument.h"

namespace lanewise::python {

using Objects = std::span<PyObject* const>;
Objects objects_of(py::handle tuple);
CallArgument to_argument(const Number& number);

struct CallOptions {
  std::optional<Stream> stream;
  bool uses_results = true;  // if not, nothing is lost when autograd or a tracer misses the call
};

/// The Python arguments of one call, as the runtime takes them. The runtime checks them.
class Call {
 public:
  using OutputsFor = std::function<std::vector<OutputInfo>(CallArguments inputs)>;

  /// `objects` are all the arguments, or only the inputs; then the outputs are made, beside the first array.
  Call(const std::vector<ArgumentInfo>& expected, Objects objects, const OutputsFor& outputs_for,
       CallOptions options = {});

  [[nodiscard]] CallArguments arguments() const { return arguments_; }
  [[nodiscard]] Stream stream() const { return stream_.value_or(Stream()); }
  /// Runs `work` without the GIL, and tells the frameworks that ask what it wrote. Returns the output that
  /// was made, a tuple of several, or None.
  template <class Work>
  py::object run(const Work& work) const {
    try {
      const GilRelease unlocked;
      start();
      work();
      finish();
    } catch (const CallError&) {
      throw;  // nothing was written
    } catch (const std::exception&) {
      note_writes();
      throw;
    }
    note_writes();
    return results();
  }

 private:
  /// These wait if an array's framework hides its stream: all that it promises is to order its earlier work
  /// before the default stream's.
  void start() const;
  void finish() const;
  void note_writes() const;
  [[nodiscard]] py::object results() const;
  CallArgument convert(const ArgumentInfo& expected, py::handle object, bool is_new = false);
  void join_stream(const ArgumentInfo& expected, const Framework& framework, py::handle array, Device device);
  void make_outputs(const std::vector<ArgumentInfo>& expected, const std::vector<OutputInfo>& outputs);

  std::vector<CallArgument> arguments_;
  std::vector<py::object> owners_, outputs_;
  std::vector<std::pair<py::handle, py::handle>> write_notes_;  // a framework's note_writes, and its array
  py::handle first_array_;
  std::optional<Stream> stream_;
  bool stream_is_given_;
  std::optional<TorchMode> torch_mode_;  // read at the first tensor
  const ArgumentInfo* stream_source_ = nullptr;
  Device stream_device_;
  std::optional<Device> must_wait_for_;
};

}  // namespace lanewise::python
