#include <dlpack.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/support/error.h"
#include "python/bindings.h"
#include "python/frameworks.h"
#include "targets/runtime/array.h"
#include "targets/runtime/dlpack.h"

namespace lanewise::python {
namespace {

/// Runs `use` on a view of a host array, without the GIL.
template <class Use>
auto with_view(py::handle array, bool writable, std::string_view where, const Use& use) {
  const Framework* framework = Framework::of(array);
  if (framework == nullptr) throw CallError(expected_but_got(where, "an array", array));
  std::vector<py::object> owners;
  const ArrayView view = framework->view(array, {.is_written = writable}, owners,
                                         [&] { return fmt::format("{}: the array", where); });
  const GilRelease unlocked;
  return use(view);
}

py::object to_numpy(const Array& self) {
  const py::object result =
      Framework::fallback().empty(py::none(), self.view().copy_of_shape(), self.view().dtype);
  with_view(result, true, "numpy", [&](const ArrayView& view) { self.copy_to(view); });
  return result;
}

/// Keeps the memory alive for the consumer. It holds nothing of Python's, so any thread may release it.
template <class Managed>
struct Export {
  static constexpr bool is_versioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* capsule_name = is_versioned ? "dltensor_versioned" : "dltensor";

  Array array;
  ArrayView view = array.view();
  Managed managed{};

  static py::object capsule(const Array& array, [[maybe_unused]] bool is_copied) {
    auto* self = new Export{array};
    ArrayView& view = self->view;
    if constexpr (is_versioned) {
      self->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
      self->managed.flags = is_copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
    }
    self->managed.manager_ctx = self;
    self->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->manager_ctx); };
    self->managed.dl_tensor = {
        .data = view.data,
        .device = {static_cast<DLDeviceType>(dlpack::device_type(view.device.kind)), view.device.index},
        .ndim = view.rank,
        .dtype = {static_cast<uint8_t>(dlpack::type_code(view.dtype)),
                  static_cast<uint8_t>(8 * size_of(view.dtype)), 1},
        .shape = view.shape.data(),
        .strides = view.strides.data(),
        .byte_offset = static_cast<uint64_t>(view.byte_offset)};
    return py::reinterpret_steal<py::object>(
        PyCapsule_New(&self->managed, capsule_name, release_unless_consumed));
  }

  static void release_unless_consumed(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, capsule_name) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_name));
    managed->deleter(managed);
  }
};

using IntPair = std::pair<int, int>;

IntPair dlpack_device(const Array& self) {
  return {dlpack::device_type(self.view().device.kind), self.view().device.index};
}

/// By way of the host.
Array copy_of(const Array& self, Device device) {
  const GilRelease unlocked;
  const Array on_host(self.view().copy_of_shape(), self.view().dtype);
  self.copy_to(on_host.view());
  return device == Device{} ? on_host : Array(on_host.view(), device);
}

Device device_to_export_to(const Array& self, std::optional<IntPair> dl_device) {
  try {
    if (!dl_device) return self.view().device;
    const Device device = info_of(dlpack::device_from(dl_device->first, dl_device->second)).device;
    if (dlpack::device_type(device.kind) == dl_device->first) return device;
    throw CallError("Lanewise allocates no pinned or managed memory");
  } catch (const CallError& error) {
    throw py::buffer_error(fmt::format("cannot export the array to that device: {}", error.what()));
  }
}

py::object to_dlpack(const Array& self, std::optional<int64_t> stream, std::optional<IntPair> max_version,
                     std::optional<IntPair> dl_device, std::optional<bool> copy) {
  const Device own = self.view().device, device = device_to_export_to(self, dl_device);
  if (device != own && copy == false) {
    throw py::buffer_error(
        fmt::format("the array is on {}, so exporting it to {} takes a copy", own.str(), device.str()));
  }
  const bool is_copied = copy.value_or(device != own);
  const Array array = is_copied ? copy_of(self, device) : self;
  constexpr int64_t no_synchronization = -1;
  if (stream != no_synchronization) {
    const GilRelease unlocked;
    synchronize(device);
  }
  if (max_version && max_version->first >= 1)
    return Export<DLManagedTensorVersioned>::capsule(array, is_copied);
  return Export<DLManagedTensor>::capsule(array, is_copied);
}

Array from_host(py::handle source, const std::string& device) {
  return with_view(source, false, "from_host",
                   [&](const ArrayView& view) { return Array(view, device_named(device)); });
}

/// NumPy's protocol, which np.asarray() uses.
py::object as_numpy(const Array& self, const py::object& dtype, std::optional<bool> copy) {
  if (copy == false)
    throw py::value_error(
        "a lanewise.Array is copied to make a NumPy array; np.from_dlpack() shares one on the host");
  return py::module_::import("numpy").attr("asarray")(to_numpy(self), dtype);
}

void bind_array(py::module_& module) {
  py::class_<Array>(module, "Array",
                    "A row-major array on a device, for programs with no framework. It works on "
                    "the device's default stream.")
      .def(py::init([](const Given<Extents>& shape, const Given<DType>& dtype, const std::string& device) {
             return Array(take_as<CallError, Extents>(items_of(shape), "Array", "a shape of integers"),
                          take<CallError>(dtype, "Array", "a type such as lanewise.f32"),
                          device_named(device));
           }),
           "shape"_a, "dtype"_a, "device"_a,
           "An uninitialised array on \"cuda\", \"rocm:1\", \"opencl\", \"host\"...")
      .def_static("from_host", from_host, "source"_a, "device"_a, "A copy of a host array.")
      .def(
          "copy_from",
          [](const Array& self, py::handle source) {
            with_view(source, false, "copy_from", [&](const ArrayView& view) { self.copy_from(view); });
          },
          "source"_a, "Overwrites the elements with those of a host array of the same shape and type.")
      .def("numpy", to_numpy, "A copy on the host, made once the default stream's work is done.")
      .def_property_readonly("shape", [](const Array& self) { return to_tuple(self.view().extents()); })
      .def_property_readonly("dtype", [](const Array& self) { return self.view().dtype; })
      .def_property_readonly("device", [](const Array& self) { return self.view().device.str(); })
      .def(py::pickle([](const Array& self) { return std::pair(to_numpy(self), self.view().device.str()); },
                      [](const std::pair<py::object, std::string>& state) {
                        return from_host(state.first, state.second);
                      }))
      .def("__array__", as_numpy, "dtype"_a = py::none(), "copy"_a = py::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", to_dlpack, py::kw_only(), "stream"_a = py::none(), "max_version"_a = py::none(),
           "dl_device"_a = py::none(), "copy"_a = py::none())
      .def("__repr__", [](const Array& self) {
        const ArrayView& view = self.view();
        return fmt::format("<Array {}{} on {}>", name_of(view.dtype), runtime::to_string(view.extents()),
                           view.device.str());
      });
}

/// What lanewise._frameworks needs.
void bind_adapter_support(py::module_& module) {
  py::class_<DescribedArray>(module, "_DescribedArray", "An array that `owner` keeps alive.")
      .def(py::init([](py::object owner, uintptr_t address, int64_t byte_offset, DType dtype,
                       const Extents& shape, const Extents& strides, const std::string& kind, int index,
                       bool read_only) {
             ArrayView array =
                 view(reinterpret_cast<void*>(address), dtype, shape, {to_device_kind(kind), index}, strides);
             array.byte_offset = byte_offset;
             array.read_only = read_only;
             return DescribedArray{array, std::move(owner)};
           }),
           "owner"_a, "address"_a, "byte_offset"_a, "dtype"_a, "shape"_a, "strides"_a, "kind"_a, "index"_a,
           "read_only"_a);
}

}  // namespace

void bind_arrays(py::module_& module) {
  bind_array(module);
  bind_adapter_support(module);
}

}  // namespace lanewise::python
