#include <fmt/format.h>

#include "codegen/report/report.h"
#include "python/bindings.h"

namespace lanewise::python {

void bind_reports(py::module_& module) {
  py::class_<AccessReport>(module, "AccessReport",
                           "The loads, or the stores, of one buffer that have the same width and fare alike.")
      .def_readonly("launch", &AccessReport::launch)
      .def_readonly("tensor", &AccessReport::tensor)
      .def_readonly("buffer", &AccessReport::buffer)
      .def_property_readonly("space", [](const AccessReport& self) { return name_of(self.space); })
      .def_readonly("is_store", &AccessReport::is_store)
      .def_readonly("is_async", &AccessReport::is_async)
      .def_readonly("is_gather", &AccessReport::is_gather)
      .def_readonly("width_bytes", &AccessReport::width_bytes)
      .def_readonly("asked_bytes", &AccessReport::asked_bytes)
      .def_readonly("narrowed", &AccessReport::narrowed)
      .def_readonly("requests", &AccessReport::requests)
      .def_readonly("efficiency", &AccessReport::efficiency)
      .def_readonly("sectors_per_request", &AccessReport::sectors_per_request)
      .def_readonly("lines_per_request", &AccessReport::lines_per_request)
      .def_readonly("fetched_bytes", &AccessReport::fetched_bytes)
      .def_readonly("refetched_bytes", &AccessReport::refetched_bytes)
      .def_readonly("bank_ways", &AccessReport::bank_ways)
      .def_readonly("conflicts_per_request", &AccessReport::conflicts_per_request)
      .def_readonly("lanes", &AccessReport::lanes)
      .def("__repr__", [](const AccessReport& self) {
        return fmt::format("<{} {} of {}, {} bytes wide>", name_of(self.space),
                           self.is_store ? "store" : "load", self.buffer, self.width_bytes);
      });
  py::class_<RecomputationReport>(module, "RecomputationReport",
                                  "A stage that evaluates more elements than it needs to.")
      .def_readonly("tensor", &RecomputationReport::tensor)
      .def_readonly("evaluated", &RecomputationReport::evaluated)
      .def_readonly("needed", &RecomputationReport::needed);
  py::class_<Usage>(module, "Usage",
                    "What a launch takes of the GPU, and the work that it does. An unknown figure is None.")
      .def_readonly("registers", &Usage::registers)
      .def_readonly("spill_bytes", &Usage::spill_bytes)
      .def_readonly("shared_bytes", &Usage::shared_bytes)
      .def_readonly("occupancy", &Usage::occupancy)
      .def_readonly("occupancy_limit", &Usage::occupancy_limit)
      .def_readonly("barriers_per_trip", &Usage::barriers_per_trip)
      .def_readonly("operations", &Usage::operations)
      .def_readonly("matrix_operations", &Usage::matrix_operations)
      .def_readonly("bytes", &Usage::bytes)
      .def_readonly("fetched_bytes", &Usage::fetched_bytes)
      .def_readonly("roofline_seconds", &Usage::roofline_seconds)
      .def_readonly("bound", &Usage::bound)
      .def_readonly("issue_slots", &Usage::issue_slots);
  py::class_<InstructionCounts>(module, "InstructionCounts", "Some machine code, by kind of instruction.")
      .def_readonly("all", &InstructionCounts::all)
      .def_readonly("matrix", &InstructionCounts::matrix)
      .def_readonly("shared", &InstructionCounts::shared)
      .def_readonly("global_memory", &InstructionCounts::global)
      .def_readonly("accumulator_moves", &InstructionCounts::accumulator_moves)
      .def_readonly("issue_slots", &InstructionCounts::issue_slots);
  py::class_<LaunchReport, Usage>(module, "LaunchReport", "One launch of a kernel.")
      .def_readonly("name", &LaunchReport::name)
      .def_readonly("threads", &LaunchReport::threads)
      .def_readonly("blocks", &LaunchReport::blocks)
      .def_readonly("resident_blocks", &LaunchReport::resident_blocks)
      .def_readonly("main_loop", &LaunchReport::main_loop);
  py::class_<Finding>(module, "Finding", "Something that costs time, and the schedule step that would help.")
      .def_readonly("kind", &Finding::kind)
      .def_readonly("launch", &Finding::launch)
      .def_readonly("tensor", &Finding::tensor)
      .def_readonly("problem", &Finding::problem)
      .def_readonly("advice", &Finding::advice)
      .def_readonly("severity", &Finding::severity)
      .def("__repr__", [](const Finding& self) { return fmt::format("<{}: {}>", self.kind, self.problem); });
  py::class_<Report, Usage>(
      module, "Report",
      "Why a kernel runs as it does. It prints as text, and a notebook shows it with pictures.")
      .def_readonly("kernel", &Report::kernel)
      .def_property_readonly("machine", [](const Report& self) { return self.machine.name; })
      .def_readonly("sizes", &Report::sizes)
      .def_readonly("workspace_bytes", &Report::workspace_bytes)
      .def_readonly("launches", &Report::launches)
      .def_readonly("accesses", &Report::accesses)
      .def_readonly("recomputations", &Report::recomputations)
      .def_readonly("findings", &Report::findings)
      .def("__repr__", &Report::str)
      .def("html", &Report::html, "A fragment of a page, with no scripts.")
      .def("_repr_html_", &Report::html);
}

}  // namespace lanewise::python
