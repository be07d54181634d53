#include <fmt/format.h>
#include <pybind11/native_enum.h>
#include <pybind11/stl/filesystem.h>

#include "dsl/schedule/schedule.h"
#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {
namespace {

Loop to_loop(py::handle loop, std::string_view primitive) {
  return take_as<ScheduleError, Loop>(loop, primitive, "a loop, as loops() or split() returns");
}

/// Takes both fuse(a, b) and fuse([a, b]).
std::vector<Loop> to_loops(const py::args& given, std::string_view primitive) {
  std::vector<Loop> loops;
  for (const py::handle loop : given.size() == 1 ? items_of(given[0]) : py::tuple(given)) {
    loops.push_back(to_loop(loop, primitive));
  }
  return loops;
}

Tensor to_scheduled(py::handle tensor, std::string_view primitive) {
  return take_as<ScheduleError, Tensor>(tensor, primitive, "a tensor");
}

Space to_scope(py::handle scope, std::string_view primitive) {
  if (is_word(scope, "local")) return local;
  if (is_word(scope, "shared")) return shared;
  return take_as<ScheduleError, Space>(scope, primitive, "local or shared for the scope");
}

SharedLayout to_layout(py::handle layout) {
  if (layout.is_none()) return {};
  if (is_word(layout, "plain")) return plain;
  return take_as<ScheduleError, SharedLayout>(layout, "cache_shared",
                                              "\"plain\", padded(n) or swizzled(n) for the layout");
}

std::vector<Loop> split(Schedule& self, const Given<Loop>& given,
                        const Given<std::vector<std::optional<int64_t>>>& factors) {
  const Loop loop = to_loop(given, "split");
  const auto to_factor = [](py::handle factor) {
    const auto value = take_as<ScheduleError, int64_t>(factor, "split", "an integer factor");
    if (value == infer) throw ScheduleError(expected_but_got("split", "a positive factor, or None", factor));
    return value;
  };
  if (!is_list(factors)) {
    const auto [outer, inner] = self.split(loop, to_factor(factors));
    return {outer, inner};
  }
  std::vector<int64_t> values;
  for (const py::handle factor : factors) values.push_back(factor.is_none() ? infer : to_factor(factor));
  return self.split(loop, values);
}

void bind_vocabulary(py::module_& module) {
  py::native_enum<ThreadAxis> axes(
      module, "ThreadAxis", "enum.Enum",
      "What a loop can be bound to. The machine sizes lane, warp and warpgroup.");
  for (const ThreadAxis axis :
       {block_x, block_y, block_z, thread_x, thread_y, thread_z, lane, warp, warpgroup}) {
    axes.value(std::string(name_of(axis)).c_str(), axis);
  }
  axes.export_values().finalize();
  py::native_enum<Space>(module, "Scope", "enum.Enum", "Where a tile is kept: registers, or shared memory.")
      .value("local", local)
      .value("shared", shared)
      .export_values()
      .finalize();

  const py::class_<SharedLayout> layout(module, "SharedLayout", "How a shared tile is laid out.");
  module.attr("plain") = SharedLayout(plain);
  module.def("padded", padded, "elements"_a, "A shared layout with unused elements after each row.");
  module.def("swizzled", swizzled, "chunk"_a = 1,
             "A shared layout that permutes each row's chunks of this many elements.");

  py::class_<Loop>(module, "Loop",
                   "A handle to a loop, valid until that loop is split, fused or inlined away.")
      .def_readonly("name", &Loop::name)
      .def(
          "__eq__", [](const Loop& self, const Loop& other) { return self == other; }, py::is_operator())
      .def("__hash__", [](const Loop& self) { return self.origin; })
      .def("__repr__", [](const Loop& self) { return fmt::format("<loop {}>", self.name); });
}

void bind_trace(py::module_& module) {
  py::class_<Trace>(module, "Trace", "The steps of a schedule. It prints as a function that applies them.")
      .def("__repr__", &Trace::str)
      .def("__len__", [](const Trace& self) { return self.steps.size(); })
      .def("to_json", &Trace::to_json, "The trace as text that from_json() reads.")
      .def_static("from_json", &Trace::from_json, "text"_a, "Reads what to_json() wrote.")
      .def("save", &Trace::save, "path"_a, "Writes the trace to a file.")
      .def_static("load", &Trace::load, "path"_a, "Reads what save() wrote.")
      .def(py::pickle([](const Trace& self) { return self.to_json(); }, &Trace::from_json));
}

void bind_loop_primitives(py::class_<Schedule>& type) {
  const auto on_loop = [&](const char* name, void (Schedule::*apply)(const Loop&), const char* doc) {
    type.def(
        name, [=](Schedule& self, const Given<Loop>& loop) { (self.*apply)(to_loop(loop, name)); }, "loop"_a,
        doc);
  };
  type.def(
      "loops",
      [](const Schedule& self, const Given<Tensor>& tensor) {
        return self.loops(to_scheduled(tensor, "loops"));
      },
      "tensor"_a, "The loops of a stage, outermost first.");
  type.def("split", split, "loop"_a, "factors"_a,
           "With one factor, returns the outer loop and an inner loop of that extent. With a list, returns a "
           "loop for each factor, outermost first; one may be None. Factors need not divide the extent.");
  type.def(
      "fuse", [](Schedule& self, const py::args& loops) { return self.fuse(to_loops(loops, "fuse")); },
      "Joins neighbouring loops, given outermost first.");
  type.def(
      "reorder", [](Schedule& self, const py::args& loops) { self.reorder(to_loops(loops, "reorder")); },
      "Permutes the named loops among the places that they hold.");
  on_loop("reverse", &Schedule::reverse, "Runs a loop from its last iteration to its first.");
  on_loop(
      "rebase", &Schedule::rebase,
      "Counts a reduction's loop from where its reads start, so that X[i + k] becomes X[k], where k >= i.");
  on_loop("compress", &Schedule::compress,
          "Has a reduction's loop visit only the terms that a mask such as (y - k) % 2 == 0 lets through.");
  on_loop("unroll", &Schedule::unroll, "Repeats the body once for each iteration.");
  on_loop("vectorize", &Schedule::vectorize, "Runs the iterations as the lanes of vector operations.");
  type.def(
      "bind_thread",
      [](Schedule& self, const Given<Loop>& loop, const Given<ThreadAxis>& axis) {
        self.bind_thread(to_loop(loop, "bind_thread"),
                         take<ScheduleError>(axis, "bind_thread", "an axis such as lanewise.thread_x"));
      },
      "loop"_a, "axis"_a, "Spreads the iterations over blocks or threads.");
}

void bind_memory_primitives(py::class_<Schedule>& type) {
  type.def(
      "cache_shared",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at,
         const Given<std::vector<int>>& order, const Given<SharedLayout>& layout, bool slide) {
        SharedCacheOptions options = {.layout = to_layout(layout), .slide = slide};
        if (!order.is_none()) {
          options.order = take<ScheduleError>(order, "cache_shared", "a list of dimensions for the order");
        }
        return self.cache_shared(to_scheduled(tensor, "cache_shared"), to_loop(at, "cache_shared"), options);
      },
      "tensor"_a, "at"_a, "order"_a = py::none(), "layout"_a = py::none(), "slide"_a = false,
      "Returns a copy in shared memory, filled by the whole block, that serves every read under `at`. "
      "`order` lists the dimensions as the tile stores them. Unless `layout` is \"plain\", padded(n) or "
      "swizzled(n), the bank model picks one.");
  type.def(
      "cache_local",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at, bool slide) {
        return self.cache_local(to_scheduled(tensor, "cache_local"), to_loop(at, "cache_local"),
                                {.slide = slide});
      },
      "tensor"_a, "at"_a, "slide"_a = false,
      "Returns a copy in registers that serves every read under `at`.");
  type.def(
      "cache_write",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at, const Given<Space>& scope) {
        self.cache_write(to_scheduled(tensor, "cache_write"), to_loop(at, "cache_write"),
                         {.scope = to_scope(scope, "cache_write")});
      },
      "tensor"_a, "at"_a, "scope"_a = local,
      "Keeps the results made under `at` in a tile, and stores them together.");
  type.def(
      "persistent",
      [](Schedule& self, const Given<Loop>& loop, const Given<int>& cluster) {
        self.persistent(to_loop(loop, "persistent"),
                        {take<ScheduleError>(cluster, "persistent", "a number of blocks for the cluster")});
      },
      "loop"_a, "cluster"_a = 1,
      "Launches only as many blocks as run at once, which take the iterations of `loop` in turn.");
  type.def(
      "tensorize",
      [](Schedule& self, const Given<Loop>& loop, const Given<std::string>& precision) {
        self.tensorize(to_loop(loop, "tensorize"), {to_precision(precision, "tensorize")});
      },
      "loop"_a, "precision"_a = "exact",
      "Runs `loop` and the loops inside it, a product of matrices, on a wave's or a warpgroup's matrix "
      "unit.");
  type.def(
      "pipeline",
      [](Schedule& self, const Given<Loop>& loop, const Given<int>& buffers) {
        self.pipeline(to_loop(loop, "pipeline"),
                      take<ScheduleError>(buffers, "pipeline", "a number of buffers"));
      },
      "loop"_a, "buffers"_a, "Fills the caches at `loop` ahead of their use, in a ring of this many tiles.");
}

void bind_stage_primitives(py::class_<Schedule>& type) {
  const auto on_tensor = [&](const char* name, void (Schedule::*apply)(const Tensor&), const char* doc) {
    type.def(
        name, [=](Schedule& self, const Given<Tensor>& tensor) { (self.*apply)(to_scheduled(tensor, name)); },
        "tensor"_a, doc);
  };
  type.def(
      "compute_at",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at, const Given<Space>& scope,
         bool slide) {
        ComputeAtOptions options = {.slide = slide};
        if (!scope.is_none()) options.scope = to_scope(scope, "compute_at");
        self.compute_at(to_scheduled(tensor, "compute_at"), to_loop(at, "compute_at"), options);
      },
      "tensor"_a, "at"_a, "scope"_a = py::none(), "slide"_a = false,
      "Computes, under `at`, the part of the tensor that is read there: by default in registers inside all "
      "thread loops, and in shared memory otherwise. `slide` keeps a ring across `at` and computes only the "
      "new part.");
  on_tensor("compute_inline", &Schedule::compute_inline, "Evaluates the tensor wherever it is read.");
  type.def(
      "reverse_compute_at",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at) {
        self.reverse_compute_at(to_scheduled(tensor, "reverse_compute_at"),
                                to_loop(at, "reverse_compute_at"));
      },
      "tensor"_a, "at"_a, "Computes an elementwise consumer under `at`, a loop of its producer.");
  on_tensor("compute_root", &Schedule::compute_root,
            "Stores all of the tensor by a launch of its own, which its caches then copy.");
  on_tensor("inline_reduction", &Schedule::inline_reduction,
            "Has the one stage that reads a reduction run it, in new loops.");
  on_tensor("fuse_sums", &Schedule::fuse_sums, "Gives a sum of scaled sums the inner one's loops too.");
  type.def(
      "reindex",
      [](Schedule& self, const Given<Tensor>& tensor, const py::args& loops) {
        return self.reindex(to_scheduled(tensor, "reindex"), to_loops(loops, "reindex"));
      },
      "tensor"_a,
      "Returns a new stage for the factor of a product that reads the tensor, with a dimension for each "
      "loop.");
  type.def(
      "balance",
      [](Schedule& self, const Given<Loop>& loop, const Given<int64_t>& parts) {
        return self.balance(to_loop(loop, "balance"),
                            take<ScheduleError>(parts, "balance", "a number of parts"));
      },
      "loop"_a, "parts"_a,
      "Shares out the terms of a reduction whose extent is data evenly, among at most `parts` partial "
      "results, "
      "which it returns.");
  type.def(
      "group_rows",
      [](Schedule& self, const Given<Loop>& loop, const Given<int>& tile) {
        return self.group_rows(to_loop(loop, "group_rows"),
                               take<ScheduleError>(tile, "group_rows", "a number of rows"));
      },
      "loop"_a, "tile"_a,
      "Sorts the rows along `loop` by the operand that data chooses for each, into tiles that share one. "
      "Returns "
      "the reduction over those.");
  type.def(
      "split_dimension",
      [](Schedule& self, const Given<Loop>& loop, const Given<int>& factor) {
        return self.split_dimension(to_loop(loop, "split_dimension"),
                                    take<ScheduleError>(factor, "split_dimension", "an extent"));
      },
      "loop"_a, "factor"_a, "Returns a new stage for a formula, in which the loop's dimension is two.");
  on_tensor("reverse_compute_inline", &Schedule::reverse_compute_inline,
            "Merges an elementwise consumer into its producer.");
  type.def(
      "rfactor",
      [](Schedule& self, const Given<Loop>& loop) { return self.rfactor(to_loop(loop, "rfactor")); },
      "loop"_a,
      "Returns the partial results, with a new first dimension, in whose stage `loop` is parallel.");
  type.def(
      "compute_with",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Loop>& at) {
        self.compute_with(to_scheduled(tensor, "compute_with"), to_loop(at, "compute_with"));
      },
      "tensor"_a, "at"_a,
      "Runs the stage of `tensor` in the loops of another, which it shares down to `at`.");
  type.def(
      "overlap",
      [](Schedule& self, const Given<Tensor>& tensor) { self.overlap(to_scheduled(tensor, "overlap")); },
      "tensor"_a, "Starts the product of an attached stage while its readers finish the trip before.");
  type.def(
      "clone_in",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<Tensor>& reader) {
        return self.clone_in(to_scheduled(tensor, "clone_in"), to_scheduled(reader, "clone_in"));
      },
      "tensor"_a, "reader"_a,
      "Returns a second stage with the formula of `tensor`, which `reader` reads instead.");
  type.def(
      "unroll_steps",
      [](Schedule& self, const Given<Tensor>& result, const Given<int>& count) {
        self.unroll_steps(to_scheduled(result, "unroll_steps"),
                          take<ScheduleError>(count, "unroll_steps", "a number of steps"));
      },
      "result"_a, "count"_a,
      "Has each trip of the iterate that gives `result` take `count` steps, by copies of its stages.");
  type.def(
      "extract_reduction",
      [](Schedule& self, const Given<Tensor>& tensor, const Given<int>& number) {
        return self.extract_reduction(
            to_scheduled(tensor, "extract_reduction"),
            take<ScheduleError>(number, "extract_reduction", "the number of a reduction"));
      },
      "tensor"_a, "number"_a = 0,
      "Returns a new stage for one of the reductions that run serially in `tensor`'s, counted from 0; or for "
      "its own, with -1.");
}

Schedule make_schedule(const Given<std::vector<Argument>>& arguments,
                       const Given<std::map<Tensor, Tensor>>& in_place) {
  return Schedule(to_arguments(arguments, "Schedule"), {to_in_place(in_place)});
}

}  // namespace

void bind_schedules(py::module_& module) {
  bind_vocabulary(module);
  bind_trace(module);
  py::class_<Schedule> type(module, "Schedule",
                            "How a kernel's computes are run. No step changes the answer: one that would "
                            "raises ScheduleError, and leaves the schedule as it was.");
  type.def(py::init(&make_schedule), "arguments"_a, "in_place"_a = py::none(),
           "Placeholders and scalars are the kernel's inputs, and computes its outputs. `in_place` maps an "
           "output to the input that a call may pass the same array for.");
  type.def("__repr__", &Schedule::str);
  type.def(
      "copy", [](const Schedule& self) { return self; },
      "An independent schedule, which accepts the handles that exist now.");
  type.attr("__copy__") = type.attr("copy");
  type.def("__deepcopy__", [](const Schedule& self, py::handle /*memo*/) { return self; });
  type.def("stages", &Schedule::stages, "Every tensor that has a stage, producers first.");
  type.def("tensors", &Schedule::tensors,
           "The arguments' tensors, then the computes between them, then those that steps have made.");
  type.def("trace", &Schedule::trace, py::return_value_policy::copy, "The steps taken so far.");
  type.def(
      "replay",
      [](Schedule& self, const Given<Trace>& trace) {
        self.replay(take<ScheduleError>(trace, "replay", "a Trace"));
      },
      "trace"_a,
      "Applies the steps of a trace made for computes of the same structure: all of them, or none.");
  bind_loop_primitives(type);
  bind_memory_primitives(type);
  bind_stage_primitives(type);
}

}  // namespace lanewise::python
