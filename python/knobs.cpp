#include "dsl/recipes/knobs.h"

#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {

void bind_knobs(py::module_& module) {
  py::class_<Knobs>(module, "Knobs", "The choices that a schedule function leaves to the tuner.")
      .def(py::init([](const Given<std::optional<Settings>>& settings) {
             if (settings.is_none()) return Knobs();
             return Knobs(take_as<ScheduleError, Settings>(settings, "Knobs", "a dict of names to integers"));
           }),
           "settings"_a = py::none(), "`settings` gives values by name. The other knobs keep their defaults.")
      .def(
          "choose",
          [](Knobs& self, const Given<std::string>& name, const Given<std::vector<int64_t>>& options) {
            return self.choose(take<ScheduleError>(name, "choose", "a name"),
                               take<ScheduleError>(options, "choose", "a list of integers"));
          },
          "name"_a, "options"_a,
          "The setting for `name` if it is one of `options`, and otherwise the first option.")
      .def("__copy__", [](const Knobs& self) { return self; })
      .def("__deepcopy__", [](const Knobs& self, py::handle /*memo*/) { return self; })
      .def_property_readonly(
          "asked",
          [](const Knobs& self) {
            std::vector<std::tuple<std::string, std::vector<int64_t>, int64_t>> asked;
            for (const Knobs::Knob& knob : self.asked())
              asked.emplace_back(knob.name, knob.options, knob.chosen);
            return asked;
          },
          "(name, options, chosen) for each knob that has been asked for, in order.");
}

}  // namespace lanewise::python
