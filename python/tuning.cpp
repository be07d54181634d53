#include <fmt/format.h>
#include <pybind11/functional.h>
#include <pybind11/stl/filesystem.h>

#include "python/bindings.h"
#include "python/call.h"
#include "targets/tune/tune.h"

namespace lanewise::python {
namespace {

using targets::Outcome;

// What crosses to other processes, as plain tuples.
using PlainWorkload =
    std::tuple<std::vector<Extents>, std::map<size_t, std::string>, double, double, uint64_t>;
using PlainOutcome = std::tuple<int, double, std::string>;

/// Python's examples as the tuner takes them, which checks them.
class Examples {
 public:
  explicit Examples(py::handle given) {
    for (const auto& [name, object] : take_as<CallError, std::map<std::string, py::object>>(
             given, "tune: examples", "a dict of names to arrays or numbers")) {
      owners_.push_back(object);
      values[name] = convert(fmt::format("tune: the example for '{}'", name), object);
    }
  }

  std::map<std::string, CallArgument> values;

 private:
  CallArgument convert(const std::string& where, py::handle object) {
    if (const std::optional<Number> number = to_number(object)) return to_argument(*number);
    const Framework* framework = Framework::of(object);
    if (framework == nullptr) throw CallError(expected_but_got(where, "an array or a number", object));
    return framework->view(object, {}, owners_, [&] { return where; });
  }

  std::vector<py::object> owners_;  // a mapping may make its arrays on demand
};

/// Calls back into Python, and turns a KeyboardInterrupt from anywhere into a request to stop.
class Callbacks {
 public:
  void run(const std::function<void()>& action) {
    with_gil([&] {
      try {
        action();
      } catch (py::error_already_set& error) {
        if (!error.matches(PyExc_KeyboardInterrupt)) throw;
        was_interrupted = true;
      }
    });
  }

  bool is_interrupted() {
    run(handle_signals);
    return was_interrupted;
  }

  /// With the GIL.
  Schedule schedule(py::handle function, Knobs& knobs) {
    const py::object lent = py::cast(knobs, py::return_value_policy::copy);  // the function may keep it
    try {
      const py::object made = call_python(function, lent);
      knobs = lent.cast<Knobs>();
      return to_schedule(made, "tune: the function's result");
    } catch (py::error_already_set& error) {
      knobs = lent.cast<Knobs>();
      if (error.matches(PyExc_KeyboardInterrupt)) {
        was_interrupted = true;
        throw Error("it was interrupted");
      }
      if (error.matches(py::module_::import("lanewise._native").attr("Error")))
        throw Error(py::str(error.value()));
      throw;
    }
  }

  targets::Outcomes run_heats(py::handle remote, const targets::Workload& workload,
                              const std::vector<targets::Heat>& heats,
                              const targets::ShouldStop& should_stop) {
    std::map<size_t, std::string> examples;
    for (const auto& [position, value] : workload.examples)
      examples[position] = workload.reference.arguments()[position].name;
    const PlainWorkload plain = {workload.shapes, examples, workload.tolerance.relative,
                                 workload.tolerance.outliers, workload.seed};
    std::vector<std::pair<std::vector<Kernel>, double>> plain_heats;
    for (const targets::Heat& heat : heats) plain_heats.emplace_back(heat.kernels, heat.patience);

    targets::Outcomes outcomes(heats.size());
    run([&] {
      const auto results =
          call_python(remote, Kernel(workload.reference), plain, std::move(plain_heats), should_stop)
              .cast<std::vector<std::vector<PlainOutcome>>>();
      for (size_t n = 0; n < heats.size(); ++n) {
        for (const auto& [status, seconds, reason] : results.at(n))
          outcomes[n].push_back({static_cast<TrialStatus>(status), seconds, reason});
      }
    });
    return outcomes;
  }

  bool was_interrupted = false;
};

TuneResult tune_subject(py::handle subject, const std::string& target, TuneOptions options,
                        py::handle progress, py::handle remote) {
  Callbacks python;
  options.is_interrupted = [&] { return python.is_interrupted(); };
  options.progress = nullptr;
  if (PyCallable_Check(progress.ptr()) != 0) {
    options.on_trial = [&](const Trial& trial) { python.run([&] { call_python(progress, Trial(trial)); }); };
  } else if (take_as<CallError, bool>(progress, "tune: progress", "True, False or a function")) {
    options.progress = [&](std::string_view line) { python.run([&] { print_line(line); }); };
  }
  if (!remote.is_none())
    options.remote = [&](const auto&... work) { return python.run_heats(remote, work...); };
  ScheduleFunction function = [&](Knobs& knobs) {
    std::optional<Schedule> made;
    with_gil([&] { made = python.schedule(subject, knobs); });
    return *std::move(made);
  };
  // A tensor can be called only to be told that it cannot.
  if (PyCallable_Check(subject.ptr()) == 0 || py::isinstance<Tensor>(subject))
    function = [fixed = to_schedule(subject, "tune")](Knobs&) { return fixed; };
  try {
    const GilRelease unlocked;
    return tune(function, target, options);
  } catch (const Error&) {
    if (!python.was_interrupted) throw;
    PyErr_SetNone(PyExc_KeyboardInterrupt);  // there is no best yet
    throw py::error_already_set();
  }
}

void bind_results(py::module_& module) {
  py::class_<Trial>(module, "Trial", "What became of one candidate of tune().")
      .def_readonly("settings", &Trial::settings)
      .def_property_readonly(
          "status", [](const Trial& self) { return name_of(self.status); },
          R"("timed", "illegal", "pruned" or "wrong".)")
      .def_readonly("seconds", &Trial::seconds, "Of one run, or None if it was skipped.")
      .def_readonly("reason", &Trial::reason, "Why it was skipped.")
      .def_readonly("elapsed", &Trial::elapsed, "Seconds since tuning began.")
      .def("__repr__", &Trial::str);
  py::class_<TuneResult>(module, "TuneResult", "The winner of tune(), and a log of every trial.")
      .def_property_readonly("kernel", [](const TuneResult& self) { return self.kernel; })
      .def_property_readonly("schedule", [](const TuneResult& self) { return self.schedule; })
      .def_readonly("settings", &TuneResult::settings)
      .def_readonly("seconds", &TuneResult::seconds, "Of one run.")
      .def_readonly("default_seconds", &TuneResult::default_seconds, "Or None, if the defaults were skipped.")
      .def_readonly("trials", &TuneResult::trials)
      .def_property_readonly(
          "ending", [](const TuneResult& self) { return name_of(self.ending); },
          R"("exhausted", "budget" or "interrupted".)")
      .def("__repr__", &TuneResult::str);
}

/// A bench in a worker, with the examples that it has copied.
void bind_bench(py::module_& module) {
  py::class_<targets::Bench>(module, "_Bench")
      .def(py::init([](const Kernel& reference, const PlainWorkload& plain, const py::object& given) {
             const auto& [shapes, names, relative, outliers, seed] = plain;
             const Examples examples(given);
             targets::Workload workload = {reference, shapes, {}, {relative, outliers}, seed};
             for (const auto& [position, name] : names)
               workload.examples[position] = examples.values.at(name);
             const GilRelease unlocked;
             return targets::Bench(workload);
           }),
           "reference"_a, "workload"_a, "examples"_a)
      .def(
          "run",
          [](targets::Bench& self, const std::vector<Kernel>& kernels, double patience) {
            const targets::Outcomes outcomes = self.run({{kernels, patience}}, 1, [] { return false; });
            std::vector<PlainOutcome> plain;
            for (const Outcome& outcome : outcomes[0])
              plain.emplace_back(static_cast<int>(outcome.status), outcome.seconds, outcome.reason);
            return plain;
          },
          "kernels"_a, "patience"_a, Unlocked(), "Checks the kernels, and times them in turns.");
}

}  // namespace

void bind_tuning(py::module_& module) {
  using Path = std::filesystem::path;
  constexpr std::string_view some_sizes = "a dict of names to integers";
  bind_results(module);
  bind_bench(module);
  module.def(
      "_tune",
      [=](const py::object& subject, const py::object& target, const py::object& sizes,
          const py::object& budget, const py::object& records, const py::object& given_examples,
          const py::object& tolerance, const py::object& threads, const py::object& seed,
          const py::object& precision, const py::object& progress, const py::object& remote) {
        const Examples examples(given_examples);
        const auto number = [](const py::object& value, const char* where) {
          return py::isinstance<py::int_>(value) ? value.cast<double>()
                                                 : take_as<CallError, double>(value, where, "a number");
        };
        TuneOptions options = {
            .sizes = take_as<CallError, Sizes>(sizes, "tune: sizes", some_sizes),
            .budget = number(budget, "tune: budget"),
            .examples = examples.values,
            .threads = take_as<CallError, int>(threads, "tune: threads", "an integer"),
            .seed = take_as<CallError, uint64_t>(seed, "tune: seed", "an integer, 0 or more"),
            .precision = to_precision(precision, "tune")};
        if (!records.is_none())
          options.records = take_as<CallError, Path>(records, "tune: records", "a path");
        if (!tolerance.is_none()) options.tolerance = number(tolerance, "tune: tolerance");
        return tune_subject(subject, to_target(target, "tune"), options, progress, remote);
      },
      "subject"_a, "target"_a, "sizes"_a, "budget"_a, "records"_a, "examples"_a, "tolerance"_a, "threads"_a,
      "seed"_a, "precision"_a, "progress"_a, "remote"_a);
  module.def(
      "recorded_schedule",
      [=](const Given<std::vector<Argument>>& given, const Given<std::string>& target, const Path& records,
          const Given<Sizes>& sizes, const Given<std::string>& precision) {
        return recorded_schedule(to_schedule(given, "recorded_schedule"),
                                 to_target(target, "recorded_schedule"), records,
                                 take<CallError>(sizes, "recorded_schedule: sizes", some_sizes),
                                 {to_precision(precision, "recorded_schedule")});
      },
      "arguments"_a, "target"_a, "records"_a, "sizes"_a = py::dict(), "precision"_a = "exact",
      "The fastest schedule that tune() left in the file `records` for these computes, or None. Of those "
      "tuned at several run-time sizes, it takes the nearest to `sizes`, or else the largest.");
}

}  // namespace lanewise::python
