#include "python/gil.h"

#include <unistd.h>

#include <utility>

#include "ir/support/large_stack.h"

namespace lanewise::python {
namespace {

constinit thread_local PyThreadState* released = nullptr;

/// Calls into the interpreter, which throws nothing, so any unwinding is the end of the thread. It is not
/// inlined, since a destructor that called it would terminate before the guard had its turn.
template <class Enter>
[[gnu::noinline]] void sleep_if_ended(const Enter& enter) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      if (has_returned) return;
      for (;;) pause();
    }
  } guard;
  enter();
  guard.has_returned = true;
}

void release_gil() { released = PyEval_SaveThread(); }

void retake_gil() {
  sleep_if_ended([] { PyEval_RestoreThread(std::exchange(released, nullptr)); });
}

class GilHold {
 public:
  GilHold() { retake_gil(); }
  GilHold(const GilHold&) = delete;
  GilHold& operator=(const GilHold&) = delete;
  ~GilHold() { release_gil(); }

 private:
  InterruptScope none_{nullptr};  // the interpreter sees to signals itself
};

}  // namespace

GilRelease::GilRelease() : signals_([] { with_gil(handle_signals); }) { release_gil(); }

GilRelease::~GilRelease() { retake_gil(); }

void with_gil(const std::function<void()>& action) {
  if (released == nullptr) return action();
  ir::run_on_thread_stack([&] {
    const GilHold locked;
    action();
  });
}

void handle_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

py::object call_with(py::handle function, PyObject* const* arguments, size_t count) {
  PyObject* result = nullptr;
  sleep_if_ended([&] { result = PyObject_Vectorcall(function.ptr(), arguments, count, nullptr); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object call_with(py::handle function, const py::tuple& arguments) {
  return call_with(function, PySequence_Fast_ITEMS(arguments.ptr()), arguments.size());
}

}  // namespace lanewise::python
