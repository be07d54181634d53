#include <pybind11/stl/filesystem.h>

#include "python/bindings.h"
#include "python/call.h"
#include "targets/build/build.h"
#include "targets/build/contract_of.h"
#include "targets/build/simulate.h"
#include "targets/tune/tune.h"

namespace lanewise::python {
namespace {

Sizes to_sizes(const Given<Sizes>& sizes, std::string_view where) {
  return sizes.is_none() ? Sizes{} : take<BuildError>(sizes, where, "a dict of names to integers");
}

}  // namespace

void bind_building(py::module_& module) {
  using InPlace = Given<std::map<Tensor, Tensor>>;
  module.def(
      "build",
      [](const Given<Schedule>& given, const Given<std::string>& target,
         const std::optional<std::filesystem::path>& records, const Given<std::string>& precision,
         const InPlace& in_place, const Given<Sizes>& sizes) {
        if (py::isinstance<Schedule>(given) && !in_place.is_none())
          throw DefinitionError("build: a schedule has its own in_place; give it to Schedule()");
        const Schedule schedule = in_place.is_none()
                                      ? to_schedule(given, "build")
                                      : Schedule(to_arguments(given, "build"), {to_in_place(in_place)});
        const BuildOptions options = {.precision = to_precision(precision, "build"),
                                      .sizes = to_sizes(sizes, "build: sizes")};
        const std::string name = to_target(target, "build");
        const GilRelease unlocked;
        return records ? build(schedule, name, *records, options) : build(schedule, name, options);
      },
      "schedule"_a, "target"_a, "records"_a = py::none(), "precision"_a = "exact", "in_place"_a = py::none(),
      "sizes"_a = py::none(),
      "Compiles a schedule, or a list of arguments. Stages that no step has touched get a recipe.\n\n"
      "\"cuda\", \"rocm\" and \"opencl\" mean the device present. \"cuda:sm_90\" and \"rocm:gfx900\" need "
      "none. \"host\" runs on the CPU, and \"host:gfx942\" runs that machine's lowering there.\n\nWith "
      "`records`, "
      "it uses the schedule that tune() left in that file, if there is one. `sizes` gives typical values of "
      "run-time sizes, by name.");
  module.def(
      "auto_schedule",
      [](const Given<std::vector<Argument>>& given, const Given<std::string>& target, Knobs* knobs,
         const Given<std::string>& precision, const InPlace& in_place, const Given<Sizes>& sizes) {
        const Arguments arguments = to_arguments(given, "auto_schedule");
        const BuildOptions options = {to_precision(precision, "auto_schedule"), to_in_place(in_place),
                                      to_sizes(sizes, "auto_schedule: sizes")};
        const std::string name = to_target(target, "auto_schedule");
        if (knobs != nullptr)
          return auto_schedule(arguments, name, *knobs, options);  // locked: it changes `knobs`
        const GilRelease unlocked;
        return auto_schedule(arguments, name, options);
      },
      "arguments"_a, "target"_a, "knobs"_a = py::none(), "precision"_a = "exact", "in_place"_a = py::none(),
      "sizes"_a = py::none(),
      "The schedule that build(arguments, target) uses. The recipes take their choices from `knobs`.");
  module.def(
      "simulate",
      [](const Given<Schedule>& given, const py::args& arrays, const Given<std::string>& target) {
        const Schedule schedule = to_schedule(given, "simulate");
        const std::string name = to_target(target, "simulate");
        const runtime::Contract contract = targets::contract_of(schedule.plan().signature);
        const Call call(contract.arguments, objects_of(arrays),
                        [&](CallArguments inputs) { return runtime::outputs_for(contract, inputs); });
        return call.run([&] {
          simulate(schedule, call.arguments(), SimulateOptions{.target = name, .print = print_line});
        });
      },
      "schedule"_a, "target"_a = "host",
      "Runs a schedule on host arrays, thread by thread, as `target` would. A race, a divergent barrier or a "
      "bad access raises SimulationError, with the buffer, index and thread.");
  module.def("best_target", best_target, Unlocked(),
             "The best device present, or else \"host\". A GPU that cannot be used raises BuildError.");
  module.def("target_names", target_names, "Every target that builds with no device.");
}

}  // namespace lanewise::python
