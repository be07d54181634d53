#pragma once

#include <functional>
#include <map>
#include <optional>

#include "python/convert.h"
#include "python/torch_tensors.h"
#include "targets/runtime/array_view.h"

struct DLPackExchangeAPI;

namespace lanewise::python {

/// An array as lanewise._frameworks describes it, where DLPack cannot.
struct DescribedArray {
  ArrayView view;
  py::object owner;
};

/// What is about to be done with an array.
struct ArrayUse {
  bool is_written = false;
  bool is_new = false;  // it was made for this call
  TorchMode torch_mode;
};

/// How to read and make the arrays of one Python type. It goes through DLPack's C exchange table where the
/// type has one, and otherwise through an adapter from lanewise._frameworks.
class Framework {
 public:
  /// Null if the object is not an array.
  static const Framework* of(py::handle array);
  /// NumPy, which makes the outputs of a call that has no arrays.
  static const Framework& fallback();

  /// `owners` receives what must live until the launch is on its stream. If the array cannot be read, the
  /// CallError begins with `subject()`.
  ArrayView view(py::handle array, const ArrayUse& use, std::vector<py::object>& owners,
                 const std::function<std::string()>& subject) const;
  /// The stream that the array's framework now uses on `device`, unless it keeps that to itself.
  [[nodiscard]] std::optional<void*> current_stream(py::handle array, Device device) const;
  /// A new array beside `like`. The kernel may write it even if the framework's arrays are immutable.
  [[nodiscard]] py::object empty(py::handle like, const Extents& shape, DType dtype) const;
  /// To call with a tuple of arrays once a launch that writes them is on its stream; None for most
  /// frameworks.
  [[nodiscard]] py::handle note_writes() const { return note_writes_; }
  /// Open unless the arrays are PyTorch's.
  [[nodiscard]] const std::optional<TorchTensors>& torch() const { return torch_; }
  [[nodiscard]] bool is_immutable() const { return is_immutable_; }

 private:
  Framework(py::handle type, py::object adapter);
  ArrayView read(py::handle array, bool writable, std::vector<py::object>& owners) const;

  py::object type_;
  py::object adapter_;
  py::object empty_, note_writes_;
  mutable std::map<DType, py::object> own_types_;  // guarded by the GIL
  std::optional<TorchTensors> torch_;
  const DLPackExchangeAPI* exchange_ = nullptr;
  bool is_immutable_ = false;
};

/// A stream or queue of any framework, for a kernel on that kind of device. Nothing for a CPU's stream.
std::optional<Stream> to_stream(py::handle stream, DeviceKind kind);

}  // namespace lanewise::python
