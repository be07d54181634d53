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
      note_write_(adapter_.attr("note_write")),
      is_negated_(adapter_.attr("is_negated")),
      exchange_(exchange_table(adapter_.attr("exchange_table"))),
      is_immutable_(adapter_.attr("is_immutable").cast<bool>()) {}

const Framework* Framework::of(py::handle array) {
  // Guarded by the GIL. Never destroyed, since the interpreter is gone by then.
  static auto& known = *new std::deque<Framework>;
  const py::handle type = py::type::handle_of(array);
  for (const Framework& framework : known) {
    if (framework.type_.is(type)) return &framework;
  }
  py::object adapter = adapters().attr("adapter_for")(type);
  if (adapter.is_none()) return nullptr;
  return &known.emplace_back(Framework(type, std::move(adapter)));
}

const Framework& Framework::fallback() { return *of(py::module_::import("numpy").attr("empty")(0)); }

ArrayView Framework::view(py::handle array, bool writable, std::vector<py::object>& owners,
                          const std::function<std::string()>& subject) const {
  std::string reason;
  try {
    return read(array, writable, owners);
  } catch (const CallError& error) {
    reason = error.what();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reason = py::str(error.value());
  }
  throw CallError(subject() + " cannot be used: " + reason.substr(0, reason.find('\n')));
}

ArrayView Framework::read(py::handle array, bool writable, std::vector<py::object>& owners) const {
  if (!is_negated_.is_none()) {
    const auto negated =
        py::reinterpret_steal<py::object>(PyObject_CallOneArg(is_negated_.ptr(), array.ptr()));
    if (!negated) throw py::error_already_set();
    if (negated.ptr() == Py_True) throw CallError("it is a lazily negated view; pass its resolve_neg()");
  }
  if (exchange_ != nullptr) {
    DLTensor tensor;
    if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw py::error_already_set();
    return from_dlpack(tensor);
  }
  const py::object& exported = owners.emplace_back(adapter_.attr("export")(array, writable));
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
  const py::object stream = adapter_.attr("current_stream")(array);
  if (stream.is_none()) return std::nullopt;
  return reinterpret_cast<void*>(stream.cast<uintptr_t>());
}

py::object Framework::empty(py::handle like, const Extents& shape, DType dtype) const {
  py::object& own_type = own_types_[dtype];
  if (!own_type) own_type = adapter_.attr("own_type")(dtype);
  return empty_(like, to_tuple(shape), own_type);
}

Stream to_stream(py::handle stream) {
  return Stream(reinterpret_cast<void*>(adapters().attr("stream_handle")(stream).cast<uintptr_t>()));
}

}  // namespace lanewise::python
