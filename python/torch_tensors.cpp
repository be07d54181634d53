#include "python/torch_tensors.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "ir/support/error.h"

namespace lanewise::python {
namespace {

py::object result_of(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

/// For C functions and properties, which need none of call_python's care.
py::object ask(py::handle function) { return result_of(PyObject_CallNoArgs(function.ptr())); }
py::object ask(py::handle method, py::handle tensor) {
  return result_of(PyObject_CallOneArg(method.ptr(), tensor.ptr()));
}
py::object get(py::handle property, py::handle tensor) {
  return result_of(Py_TYPE(property.ptr())->tp_descr_get(property.ptr(), tensor.ptr(), nullptr));
}

bool is_true(const py::object& value) { return value.ptr() == Py_True; }
int64_t to_integer(const py::object& value) { return PyLong_AsLongLong(value.ptr()); }

/// Python's `with`, if there is a manager.
class Entered {
 public:
  explicit Entered(py::object manager) : manager_(std::move(manager)) {
    if (manager_) call_python(manager_.attr("__enter__"));
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    if (manager_) call_python(manager_.attr("__exit__"), py::none(), py::none(), py::none());
  }

 private:
  py::object manager_;
};

}  // namespace

TorchTensors::TorchTensors(py::handle adapter) {
  const py::module_ torch = py::module_::import("torch");
  const py::object native = torch.attr("_C"), tensor = torch.attr("Tensor");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
  is_jit_tracing_ = native.attr("_is_tracing");
  dispatch_mode_count_ = native.attr("_len_torch_dispatch_stack");
  has_function_mode_ = native.attr("_is_torch_function_mode_enabled");
  has_tracing_mode_ = adapter.attr("is_tracing");
  forward_ad_ = py::module_::import("torch.autograd.forward_ad");
  dual_level_name_ = py::reinterpret_steal<py::object>(PyUnicode_InternFromString("_current_level"));
  disable_function_modes_ = native.attr("DisableTorchFunction");
  requires_grad_ = tensor.attr("requires_grad");
  implementation_ = tensor.attr("_cdata");
  is_neg_ = tensor.attr("is_neg");
  storage_ = tensor.attr("untyped_storage");
  storage_offset_ = tensor.attr("storage_offset");
  const py::bytes library = py::module_::import("os").attr("fsencode")(native.attr("__file__"));
  if (void* handle = dlopen(std::string(library).c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    get_storage_offset_ = reinterpret_cast<Getter>(dlsym(handle, "aoti_torch_get_storage_offset"));
    get_storage_bytes_ = reinterpret_cast<Getter>(dlsym(handle, "aoti_torch_get_storage_size"));
  }
}

TorchMode TorchTensors::current_mode() const {
  TorchMode mode = {
      .may_record_gradients = true,
      .records_tangents = to_integer(result_of(PyObject_GetItem(PyModule_GetDict(forward_ad_.ptr()),
                                                                dual_level_name_.ptr()))) >= 0,
      .is_tracing = is_true(ask(is_jit_tracing_)),
      .intercepts_methods = is_true(ask(has_function_mode_))};
  if (mode.intercepts_methods || to_integer(ask(dispatch_mode_count_)) > 0)
    mode.is_tracing = mode.is_tracing || is_true(call_python(has_tracing_mode_));
  return mode;
}

void TorchTensors::check(py::handle tensor, const ArrayView& view, const TorchMode& mode) const {
  // A mode would run Python code for each question.
  const Entered plainly(mode.intercepts_methods ? call_python(disable_function_modes_) : py::object());
  check_tracking(tensor, mode);
  check_memory(tensor, view);
}

void TorchTensors::check_tracking(py::handle tensor, const TorchMode& mode) const {
  if (mode.is_tracing) {
    throw CallError(
        "PyTorch is tracing, and would leave a direct call out of the graph; call the kernel through "
        "torch_op");
  }
  if (mode.may_record_gradients && is_true(get(requires_grad_, tensor)) && is_true(ask(is_grad_enabled_))) {
    throw CallError(
        "it requires a gradient, and autograd cannot see through a direct call; use torch_op with "
        "register_autograd or a torch.autograd.Function, or else pass its detach() or call under "
        "torch.no_grad()");
  }
  if (mode.records_tangents &&
      !call_python(forward_ad_.attr("unpack_dual"), tensor).attr("tangent").is_none()) {
    throw CallError(
        "it has a tangent, and autograd cannot see through a direct call; use a torch.autograd.Function with "
        "a jvp, or else pass its detach()");
  }
}

TorchTensors::Storage TorchTensors::storage_of(py::handle tensor) const {
  if (get_storage_offset_ != nullptr && get_storage_bytes_ != nullptr) {
    // They take the address of an at::Tensor, which is one pointer.
    void* implementation = PyLong_AsVoidPtr(get(implementation_, tensor).ptr());
    Storage storage;
    if (get_storage_offset_(&implementation, &storage.offset) == 0 &&
        get_storage_bytes_(&implementation, &storage.bytes) == 0)
      return storage;
  }
  return {to_integer(ask(storage_offset_, tensor)), static_cast<int64_t>(py::len(ask(storage_, tensor)))};
}

void TorchTensors::check_memory(py::handle tensor, const ArrayView& view) const {
  if (is_true(ask(is_neg_, tensor))) throw CallError("it is a lazily negated view; pass its resolve_neg()");
  if (view.size() == 0) return;
  const auto [offset, held] = storage_of(tensor);
  const int64_t width = size_of(view.dtype), start = offset * width;
  int64_t end = start + width;
  for (int d = 0; d < view.rank; ++d) end += (view.shape[d] - 1) * view.strides[d] * width;
  if (held < end) {
    throw CallError(fmt::format(
        "its elements need {} bytes of storage, and it has {}; a storage that was freed or resized, as FSDP "
        "does, must be filled again first",
        end, held));
  }
  // PyTorch adds the offset to a null pointer too.
  if (reinterpret_cast<intptr_t>(view.address()) == start) throw CallError("its storage has no memory");
}

}  // namespace lanewise::python
