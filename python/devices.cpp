#include <fmt/format.h>

#include "python/bindings.h"
#include "targets/rocm/driver/library.h"
#include "targets/runtime/device.h"

namespace lanewise::python {

void bind_devices(py::module_& module) {
  py::class_<DeviceInfo>(module, "DeviceInfo", "A device that is present.")
      .def_property_readonly(
          "device", [](const DeviceInfo& self) { return self.device.str(); },
          "Its name as a target: \"cuda:0\".")
      .def_readonly("name", &DeviceInfo::name)
      .def_readonly("platform", &DeviceInfo::platform)
      .def_readonly("vendor", &DeviceInfo::vendor)
      .def_readonly("architecture", &DeviceInfo::architecture)
      .def_readonly("is_gpu", &DeviceInfo::is_gpu)
      .def_readonly("processors", &DeviceInfo::processors)
      .def_readonly("max_threads", &DeviceInfo::max_threads)
      .def_readonly("max_shared_bytes", &DeviceInfo::max_shared_bytes)
      .def("__repr__",
           [](const DeviceInfo& self) { return fmt::format("<{} {}>", self.device.str(), self.name); });
  module.def(
      "devices", [](const std::string& kind) { return devices(to_device_kind(kind)); }, "kind"_a, Unlocked(),
      "The \"cuda\", \"rocm\" or \"opencl\" devices present; none if the driver is missing.");
  module.def(
      "synchronize", [](const std::string& device) { synchronize(device_named(device)); }, "device"_a,
      Unlocked(), "Waits for the work on a device's default stream.");
  module.def("_expect_hip_library", runtime::expect_hip_library, "path"_a);
}

}  // namespace lanewise::python
