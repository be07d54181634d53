#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <functional>

#include "ir/support/interrupt.h"

// Crossings between C++ and the interpreter. Before 3.14, Python ends a daemon thread that wants the GIL
// during its exit by unwinding the thread's stack, which C++ frames do not survive. These make it sleep
// instead.
namespace lanewise::python {

namespace py = pybind11;

/// Lets other threads run for a scope, in which Ctrl-C and other signals still reach their Python handlers.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  InterruptScope signals_;
};
using Unlocked = py::call_guard<GilRelease>;

/// For a thread that came from Python, whether or not it has released the GIL since.
void with_gil(const std::function<void()>& action);
/// Runs the handlers of the signals that have come, and throws what they raise.
void handle_signals();

py::object call_with(py::handle function, PyObject* const* arguments, size_t count);
py::object call_with(py::handle function, const py::tuple& arguments);

template <class Value>
py::object to_object(Value&& value) {
  if constexpr (std::is_convertible_v<Value, py::handle>) {
    return py::reinterpret_borrow<py::object>(value);
  } else {
    return py::cast(std::forward<Value>(value));
  }
}

/// `function(arguments...)`, for anything that may run Python code.
template <class... Arguments>
py::object call_python(py::handle function, Arguments&&... arguments) {
  const std::array<py::object, sizeof...(Arguments)> objects = {
      to_object(std::forward<Arguments>(arguments))...};
  std::array<PyObject*, sizeof...(Arguments)> pointers{};
  for (size_t n = 0; n < objects.size(); ++n) pointers[n] = objects[n].ptr();
  return call_with(function, pointers.data(), pointers.size());
}

}  // namespace lanewise::python
