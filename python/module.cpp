#include "ir/support/critical_section.h"
#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {
namespace {

template <class Kind>
py::handle bind_error(py::module_& module, const char* name, py::handle base, const char* doc) {
  static py::handle type;
  type = py::exception<Kind>(module, name, base).release();
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(std::move(thrown));
    } catch (const Kind& error) {
      // A message may quote a path, or a part of a file, that is not UTF-8.
      py::set_error(type, py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
    }
  });
  type.attr("__doc__") = doc;
  type.attr("__module__") = "lanewise";
  return type;
}

void bind_errors(py::module_& module) {
  const py::handle base =
      bind_error<Error>(module, "Error", PyExc_Exception, "The base of everything that Lanewise raises.");
  bind_error<DefinitionError>(module, "DefinitionError", base, "A tensor or an expression has no meaning.");
  bind_error<ScheduleError>(module, "ScheduleError", base,
                            "A schedule step was refused. The schedule is left as it was.");
  bind_error<BuildError>(module, "BuildError", base,
                         "The target cannot run the schedule, or is itself unknown or missing.");
  bind_error<CallError>(module, "CallError", base,
                        "The arguments of a call do not fit the kernel, or the driver failed.");
  bind_error<SimulationError>(module, "SimulationError", base,
                              "The interpreter found a race, a divergent barrier or a bad access.");
  bind_error<InternalError>(module, "InternalError", base, "A bug in Lanewise, never the user's mistake.");
}

/// The way that pickle's protocols 0 and 1 take an object apart makes pybind11 abort the process.
void guard_pickling(const py::module_& module) {
  const auto reduce = [](py::handle self, int protocol) {
    return py::module_::import("builtins").attr("object").attr("__reduce_ex__")(self, std::max(protocol, 2));
  };
  for (const auto [name, member] : py::dict(module.attr("__dict__"))) {
    if (py::type::handle_of(member).is(py::type::handle_of(py::type::of<Expr>())))
      member.attr("__reduce_ex__") =
          py::cpp_function(reduce, py::name("__reduce_ex__"), py::is_method(member));
  }
}

/// Nothing changes these, so a copy is the object itself, as for a string. A copied model then keeps its
/// kernels, and its tensors and loops still belong to its schedules.
void share_on_copy(const py::module_& module) {
  for (const char* name : {"Expr", "Tensor", "Reducer", "Loop", "SharedLayout", "Trace", "Kernel",
                           "ArgumentInfo", "Timing", "DeviceInfo", "Usage", "InstructionCounts",
                           "AccessReport", "RecomputationReport", "Finding", "Trial", "TuneResult"}) {
    const py::object type = module.attr(name);
    const py::cpp_function itself([](const py::object& self, const py::args& /*memo*/) { return self; },
                                  py::is_method(type));
    type.attr("__copy__") = itself;
    type.attr("__deepcopy__") = itself;
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.doc() = "The C++ library, as the lanewise package exposes it.";
  module.attr("__version__") = LANEWISE_VERSION;
  bind_errors(module);
  bind_expressions(module);
  bind_tensors(module);
  bind_computes(module);
  bind_ops(module);
  bind_schedules(module);
  bind_arrays(module);
  bind_devices(module);
  bind_reports(module);
  bind_knobs(module);
  bind_kernels(module);
  bind_xla(module);
  bind_building(module);
  bind_tuning(module);
  guard_pickling(module);
  share_on_copy(module);
  Py_AtExit(ir::CriticalSection::exclude_other_threads);  // a daemon thread may be compiling
}

}  // namespace lanewise::python
