#pragma once

#include <functional>
#include <map>
#include <optional>

#include "python/convert.h"
#include "targets/runtime/array_view.h"

struct DLPackExchangeAPI;

namespace lanewise::python {

/// An array as lanewise._frameworks describes it, where DLPack cannot.
struct DescribedArray {
  ArrayView view;
  py::object owner;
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
  ArrayView view(py::handle array, bool writable, std::vector<py::object>& owners,
                 const std::function<std::string()>& subject) const;
  /// The stream that the array's framework now uses on `device`, unless it keeps that to itself.
  [[nodiscard]] std::optional<void*> current_stream(py::handle array, Device device) const;
  /// A new array beside `like`. The kernel may write it even if the framework's arrays are immutable.
  [[nodiscard]] py::object empty(py::handle like, const Extents& shape, DType dtype) const;
  /// To call with an array once a launch that writes it is on its stream; None for most frameworks.
  [[nodiscard]] py::handle note_write() const { return note_write_; }
  [[nodiscard]] bool is_immutable() const { return is_immutable_; }

 private:
  Framework(py::handle type, py::object adapter);
  ArrayView read(py::handle array, bool writable, std::vector<py::object>& owners) const;

  py::object type_;
  py::object adapter_;
  py::object empty_, note_write_;
  mutable std::map<DType, py::object> own_types_;  // guarded by the GIL
  py::object is_negated_;  // PyTorch may keep a sign beside the data, which its table does not export
  const DLPackExchangeAPI* exchange_ = nullptr;
  bool is_immutable_ = false;
};

/// The handle of a stream or queue of any framework.
Stream to_stream(py::handle stream);

}  // namespace lanewise::python
