#include <fmt/format.h>
#include <pybind11/stl/filesystem.h>

#include "codegen/report/report.h"
#include "python/bindings.h"
#include "python/call.h"
#include "targets/runtime/contract.h"
#include "targets/runtime/timer.h"

namespace lanewise::python {
namespace {

using Role = ArgumentInfo::Role;

std::optional<Stream> stream_keyword(const Kernel& kernel, PyObject* keywords) {
  if (keywords == nullptr) return std::nullopt;
  std::optional<Stream> stream;
  for (const auto [key, value] : py::reinterpret_borrow<py::dict>(keywords)) {
    if (key.cast<std::string>() != "stream") {
      throw CallError(fmt::format("arguments go by position, and the only keyword is stream, but got '{}'",
                                  key.cast<std::string>()));
    }
    if (!value.is_none()) stream = to_stream(value, kernel.device_kind());
  }
  return stream;
}

Call call_of(const Kernel& kernel, py::handle arguments, CallOptions options) {
  return {kernel.arguments(), objects_of(arguments),
          [&](CallArguments inputs) { return kernel.outputs_for(inputs); }, std::move(options)};
}

/// JAX's tracers are looked for only once a call has been refused, so they cost other calls nothing.
py::object call_or_trace(const Kernel& kernel, py::handle self, py::handle arguments, PyObject* keywords) {
  try {
    const Call call = call_of(kernel, arguments, {stream_keyword(kernel, keywords)});
    return call.run([&] { kernel.call(call.arguments(), call.stream()); });
  } catch (const CallError&) {
    const py::object is_traced = py::module_::import("lanewise._frameworks").attr("is_traced_by_jax");
    if ((keywords != nullptr && PyDict_GET_SIZE(keywords) > 0) ||
        !call_python(is_traced, arguments).cast<bool>())
      throw;
  }
  return call_python(py::module_::import("lanewise._jax").attr("traced_call"), self, arguments);
}

/// The type's own call slot: pybind11's dispatch would cost as much as all the checks of a launch.
PyObject* call_kernel(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    const auto* kernel =
        reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder().value_ptr<Kernel>();
    if (kernel == nullptr) throw CallError("a kernel comes from build() or load()");
    return call_or_trace(*kernel, self, arguments, keywords).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception&) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

py::list output_shapes(const Kernel& self, const py::args& shapes) {
  const auto count =
      static_cast<size_t>(std::ranges::count(self.arguments(), Role::input, &ArgumentInfo::role));
  if (shapes.size() != count) {
    throw CallError(fmt::format("output_shapes: expected {} shapes, but got {}", count, shapes.size()));
  }
  std::vector<CallArgument> inputs;
  size_t next = 0;
  for (const ArgumentInfo& argument : self.arguments()) {
    if (argument.role == Role::scalar) inputs.push_back(argument.dtype == bool_ ? CallArgument(false) : 0);
    if (argument.role != Role::input) continue;
    const auto shape = take_as<CallError, Extents>(shapes[next++], "output_shapes", "a shape of integers");
    inputs.emplace_back(view(nullptr, argument.dtype, shape));
  }
  py::list result;
  for (const OutputInfo& output : self.outputs_for(inputs)) result.append(to_tuple(output.shape));
  return result;
}

/// The steps of a formula, as lanewise._shapes reads them.
py::list steps_of(const runtime::Formula& formula) {
  py::list steps;
  if (formula.steps.empty()) steps.append(py::make_tuple(0, formula.constant, 0, 0));
  for (const auto& [op, a, b, c] : formula.steps) steps.append(py::make_tuple(static_cast<int>(op), a, b, c));
  return steps;
}

py::tuple shape_formulas(const Kernel& self) {
  const runtime::Contract& contract = self.contract();
  py::list sizes, shapes;
  for (const runtime::Contract::Size& size : contract.sizes)
    sizes.append(py::make_tuple(size.argument, size.dimension, size.scale, steps_of(size.rest)));
  for (const std::vector<runtime::Formula>& shape : contract.shapes) {
    py::list extents;
    for (const runtime::Formula& extent : shape) extents.append(steps_of(extent));
    shapes.append(extents);
  }
  return py::make_tuple(sizes, shapes);
}

py::bytes to_bytes(const Kernel& self) {
  return [&] {
    const GilRelease unlocked;
    return self.to_bytes();
  }();
}

Kernel from_bytes(const py::bytes& saved) { return Kernel::from_bytes(std::string_view(saved)); }

py::tuple declared_shape(const ArgumentInfo& self) {
  py::list shape;
  for (const std::string& extent : self.extents) {
    const py::object text = py::cast(extent);
    shape.append(extent.find_first_not_of("0123456789") == std::string::npos ? py::int_(text) : text);
  }
  return shape;
}

void bind_descriptions(py::module_& module) {
  const auto role_of = [](const ArgumentInfo& self) {
    return self.role == Role::input ? "input" : self.role == Role::output ? "output" : "scalar";
  };
  py::class_<ArgumentInfo>(module, "ArgumentInfo", "What a kernel takes for one argument.")
      .def_readonly("name", &ArgumentInfo::name)
      .def_readonly("dtype", &ArgumentInfo::dtype)
      .def_property_readonly("role", role_of, "\"input\", \"output\" or \"scalar\".")
      .def_property_readonly("shape", declared_shape,
                             "An int for each fixed extent, and text for the others.")
      .def_property_readonly(
          "in_place_of",
          [](const ArgumentInfo& self) {
            return self.in_place_of < 0 ? std::nullopt : std::optional(self.in_place_of);
          },
          "The position of the input that this output may be the very same array as, or None.")
      .def("__repr__", [=](const ArgumentInfo& self) {
        return fmt::format("<{} {}: {}{}>", role_of(self), self.name, name_of(self.dtype),
                           self.role == Role::scalar ? "" : self.shape);
      });
  py::class_<Timing>(module, "Timing", "The time of one run, in seconds.")
      .def_readonly("median", &Timing::median)
      .def_readonly("fastest", &Timing::fastest)
      .def_readonly("slowest", &Timing::slowest)
      .def("__repr__", [](const Timing& self) {
        return fmt::format("<{:.1f} us, from {:.1f} to {:.1f}>", self.median * 1e6, self.fastest * 1e6,
                           self.slowest * 1e6);
      });
}

void bind_kernel_type(py::module_& module) {
  py::class_<Kernel>(
      module, "Kernel", py::is_final(),
      py::custom_type_setup([](PyHeapTypeObject* type) { type->ht_type.tp_call = call_kernel; }),
      "A compiled kernel. Call it with all its arguments, or with the inputs alone to get new outputs.\n\n"
      "Device arrays run asynchronously on their framework's current stream, or on `stream=`. Host "
      "arrays are copied in and out, and that call blocks. Any thread may call it.")
      .def_property_readonly("name", &Kernel::name)
      .def_property_readonly("target", &Kernel::target, "With its architecture: \"cuda:sm_90\".")
      .def_property_readonly("arguments", [](const Kernel& self) { return self.arguments(); })
      .def("output_shapes", output_shapes, "The shapes of the outputs, given those of the input arrays.")
      .def(
          "report",
          [](const Kernel& self, const std::map<std::string, int64_t>& sizes, bool ptxas) {
            return self.report({.sizes = sizes, .ptxas = ptxas});
          },
          "sizes"_a = py::dict(), "ptxas"_a = true, Unlocked(),
          "Explains the kernel: widths, coalescing, bank conflicts, registers and occupancy. `sizes` gives "
          "run-time sizes by name, 1024 if left out. With no device, `ptxas` counts NVIDIA's registers if it "
          "is on the PATH.")
      .def("source", &Kernel::source, "kind"_a = "ir", Unlocked(),
           "The fastest variant as \"ir\", \"llvm\", \"asm\" or \"opencl\".")
      .def("save", &Kernel::save, "path"_a, Unlocked(),
           "Writes every variant to a file that load() reads, in Python or in C++.")
      .def("to_bytes", to_bytes, "What save() writes.")
      .def_static("from_bytes", from_bytes, "saved"_a,
                  "Reads what to_bytes() gave. A kernel is code: read only what you trust.")
      .def(py::pickle(&to_bytes, &from_bytes))
      .def("_shape_formulas", shape_formulas)
      .def("__repr__",
           [](const Kernel& self) { return fmt::format("<Kernel {} for {}>", self.name(), self.target()); });
  module.def("load", load, "path"_a, Unlocked(),
             "Reads what Kernel.save() wrote. A kernel is code: load only files that you trust.");
  module.def(
      "measure",
      [](const Given<Kernel>& given, const py::args& arguments, int warmup, int repeats, bool flush_cache) {
        const auto kernel = take<CallError>(given, "measure", "a kernel");
        const Call call = call_of(kernel, arguments, {.uses_results = false});
        Timing timing;
        call.run([&] {
          timing = measure(kernel, call.arguments(), {warmup, repeats, flush_cache, call.stream()});
        });
        return timing;
      },
      "kernel"_a, "warmup"_a = TimerOptions().warmup, "repeats"_a = TimerOptions().repeats,
      "flush_cache"_a = false,
      "Times kernel(*arguments) with the device's own events. `flush_cache` overwrites the last-level cache "
      "before each run.");
}

}  // namespace

void bind_kernels(py::module_& module) {
  bind_descriptions(module);
  bind_kernel_type(module);
}

}  // namespace lanewise::python
