#include "python/frameworks.h"

#include <dlpack.h>

#include <deque>

#include "ir/support/error.h"
#include "targets/runtime/dlpack.h"

namespace lanewise::python {
namespace {

py::module_ adapters() { return py::module_::import("lanewise._frameworks"); }

const DLPackExchangeAPI* exchange_table(py::handle capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return table != nullptr && table->dltensor_from_py_object_no_sync != nullptr ? table : nullptr;
}

/// The capsule is not consumed, so it releases the array when it is destroyed.
ArrayView view_capsule(py::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return from_dlpack(
        static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->dl_tensor);
  }
  const auto* managed =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (managed == nullptr) throw py::error_already_set();
  if (managed->version.major != DLPACK_MAJOR_VERSION) throw CallError("its version of DLPack is unknown");
  // Writes to a copy would be lost.
  const uint64_t unwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  return from_dlpack(managed->dl_tensor, (managed->flags & unwritable) != 0);
}

}  // namespace

Framework::Framework(py::handle type, py::object adapter)
    : type_(py::reinterpret_borrow<py::object>(type)),
      adapter_(std::move(adapter)),
      empty_(adapter_.attr("empty")),
      note_writes_(adapter_.attr("note_writes")),
      exchange_(exchange_table(adapter_.attr("exchange_table"))),
      is_immutable_(adapter_.attr("is_immutable").cast<bool>()) {
  if (adapter_.attr("is_torch").cast<bool>()) torch_.emplace(adapter_);
}

const Framework* Framework::of(py::handle array) {
  // Guarded by the GIL. Never destroyed, since the interpreter is gone by then.
  static auto& known = *new std::deque<Framework>;
  const py::handle type = py::type::handle_of(array);
  for (const Framework& framework : known) {
    if (framework.type_.is(type)) return &framework;
  }
  py::object adapter = call_python(adapters().attr("adapter_for"), type);
  if (adapter.is_none()) return nullptr;
  return &known.emplace_back(Framework(type, std::move(adapter)));
}

const Framework& Framework::fallback() { return *of(py::module_::import("numpy").attr("empty")(0)); }

ArrayView Framework::view(py::handle array, const ArrayUse& use, std::vector<py::object>& owners,
                          const std::function<std::string()>& subject) const {
  std::string reason;
  try {
    const ArrayView view = read(array, use.is_written, owners);
    if (torch_ && !use.is_new) torch_->check(array, view, use.torch_mode);
    return view;
  } catch (const CallError& error) {
    reason = error.what();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reason = py::str(error.value());
  }
  const py::object cause = call_python(adapter_.attr("why_unusable"), array);
  if (!cause.is_none()) reason = py::str(cause);
  throw CallError(subject() + " cannot be used: " + reason.substr(0, reason.find('\n')));
}

ArrayView Framework::read(py::handle array, bool writable, std::vector<py::object>& owners) const {
  if (exchange_ != nullptr) {
    DLTensor tensor;
    if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw py::error_already_set();
    return from_dlpack(tensor);
  }
  const py::object& exported = owners.emplace_back(call_python(adapter_.attr("export"), array, writable));
  return py::isinstance<DescribedArray>(exported) ? exported.cast<const DescribedArray&>().view
                                                  : view_capsule(exported);
}

std::optional<void*> Framework::current_stream(py::handle array, Device device) const {
  if (exchange_ != nullptr) {
    void* stream = nullptr;
    const auto kind = static_cast<DLDeviceType>(dlpack::device_type(device.kind));
    if (exchange_->current_work_stream(kind, device.index, &stream) != 0) throw py::error_already_set();
    return stream;
  }
  const py::object stream = call_python(adapter_.attr("current_stream"), array);
  if (stream.is_none()) return std::nullopt;
  return reinterpret_cast<void*>(stream.cast<uintptr_t>());
}

py::object Framework::empty(py::handle like, const Extents& shape, DType dtype) const {
  py::object& own_type = own_types_[dtype];
  if (!own_type) own_type = call_python(adapter_.attr("own_type"), dtype);
  return call_python(empty_, like, to_tuple(shape), own_type);
}

std::optional<Stream> to_stream(py::handle stream, DeviceKind kind) {
  const py::object handle =
      call_python(py::module_::import("lanewise._streams").attr("stream_handle"), stream, name_of(kind));
  if (handle.is_none()) return std::nullopt;
  return Stream(reinterpret_cast<void*>(handle.cast<uintptr_t>()));
}

}  // namespace lanewise::python
