// The ways to define tensors. The package's compute(), recurrence() and scan() work out the names of the
// loops.
#include <fmt/format.h>

#include "dsl/language/iterate.h"
#include "dsl/language/scan.h"
#include "dsl/language/scatter.h"
#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {
namespace {

using Name = const Given<std::string>&;
using IndexNames = const std::vector<std::string>&;

Names to_names(py::handle given, std::string_view where) {
  std::vector<std::string> names;
  for (const py::handle item : items_of(given)) names.push_back(to_name(item, where));
  return Names(names);
}

/// A tuple where `model` is a list or a tuple, and otherwise the one item.
template <class Item>
py::object like(py::handle model, const std::vector<Item>& items) {
  return is_list(model) ? py::tuple(py::cast(items)) : py::cast(items[0]);
}

Tuple results_of(const py::function& fn, const py::tuple& arguments, const std::string& name) {
  return to_exprs(call_with(fn, arguments), fmt::format("the result of the function for '{}'", name));
}

int to_axis(const Given<int>& axis, std::string_view where) {
  return take<DefinitionError>(axis, where, "an integer for the axis");
}

py::function to_function(py::handle fn, std::string_view where) {
  if (PyCallable_Check(fn.ptr()) != 0 && !py::isinstance<Tensor>(fn))
    return py::reinterpret_borrow<py::function>(fn);
  throw DefinitionError(expected_but_got(where, "a function", fn));
}

void bind_indexed(py::module_& module) {
  module.def(
      "_compute",
      [](const Given<Shape>& shape, const py::function& fn, Name name, IndexNames index_names) {
        const Names names = to_names(name, "compute");
        const auto elements = [&](const Indices& at) { return results_of(fn, py::cast(at), names[0]); };
        return like(
            name, compute_indexed(to_exprs(shape, "the shape of " + names[0]), elements, names, index_names));
      },
      "shape"_a, "fn"_a, "name"_a, "index_names"_a, "compute(), given the names of the loops.");
  module.def(
      "_recurrence",
      [](const Given<Shape>& shape, const Given<DType>& dtype, const py::function& fn, Name name,
         const Given<int>& axis, bool reverse, IndexNames index_names) {
        const Names names = to_names(name, "recurrence");
        std::vector<DType> dtypes;
        for (const py::handle item : items_of(dtype)) dtypes.push_back(to_dtype(item, "recurrence"));
        const auto elements = [&](const Tensors& selves, const Indices& at) {
          return results_of(fn, py::make_tuple(like(name, selves)) + py::tuple(py::cast(at)), names[0]);
        };
        return like(name, recurrence_indexed(to_exprs(shape, "the shape of " + names[0]), dtypes, elements,
                                             names, {to_axis(axis, "recurrence"), reverse}, index_names));
      },
      "shape"_a, "dtype"_a, "fn"_a, "name"_a, "axis"_a, "reverse"_a, "index_names"_a,
      "recurrence(), given the names of the loops.");
  module.def(
      "_scan",
      [](const Given<Shape>& shape, const py::function& fn, Name name, const Given<Reducer>& combine,
         const Given<int>& axis, bool reverse, IndexNames index_names) {
        const Names names = to_names(name, "scan");
        ScanOptions options = {.axis = to_axis(axis, "scan"), .reverse = reverse};
        if (py::isinstance<py::str>(combine)) {
          options.combine = combine.cast<std::string>();
        } else {
          options.combine =
              take<DefinitionError>(combine, "scan", R"("sum", "prod", "max", "min" or a reducer)");
        }
        const auto terms = [&](const Indices& at) { return results_of(fn, py::cast(at), names[0]); };
        return like(name, scan_indexed(to_exprs(shape, "the shape of " + names[0]), terms, names, options,
                                       index_names));
      },
      "shape"_a, "fn"_a, "name"_a, "combine"_a, "axis"_a, "reverse"_a, "index_names"_a,
      "scan(), given the names of the loops.");
}

void bind_reducers(py::module_& module) {
  const py::class_<Reducer> type(module, "Reducer", "An associative operation, for reduce() and scan().");
  module.def(
      "reducer",
      [](const Given<py::function>& fn, const Given<Tuple>& identity, Name name) {
        const auto combine = [function = to_function(fn, "reducer"), model = py::object(identity)](
                                 const Tuple& a, const Tuple& b) {
          try {
            return results_of(function, py::make_tuple(like(model, a), like(model, b)), "reducer");
          } catch (py::error_already_set& error) {
            // The library tries other types after this one.
            if (!error.matches(py::module_::import("lanewise").attr("DefinitionError"))) throw;
            throw DefinitionError(py::str(error.value()).cast<std::string>());
          }
        };
        return Reducer(combine, to_exprs(identity, "the identity of a reducer"), to_name(name, "reducer"));
      },
      "fn"_a, "identity"_a, "name"_a = "reducer",
      "The operation fn(a, b), on tuples if the identity is one. Its types are those of the terms that it is "
      "given.\n\n"
      "It is tested on seeded values. If it is not associative, or the identity is not one, DefinitionError "
      "shows the counterexample.");
  module.def(
      "reduce",
      [](const Given<Reducer>& reducer, const Given<Tuple>& terms, const Given<ReduceAxis>& axis,
         const Given<Expr>& where) {
        return like(
            terms, reduce(take<DefinitionError>(reducer, "reduce", "what reducer() returns"),
                          to_exprs(terms, "reduce"), to_axes(axis, "reduce").where(to_expr(where, "where"))));
      },
      "reducer"_a, "terms"_a, "axis"_a, py::kw_only(), "where"_a = true,
      "Combines a term, or a tuple of them, over an axis or a list of axes. The reducer must be commutative "
      "too.");
}

}  // namespace

void bind_computes(py::module_& module) {
  bind_indexed(module);
  bind_reducers(module);
  module.def(
      "scatter",
      [](const Given<Tensor>& base, const Given<Indices>& indices, const Given<Expr>& value,
         const Given<ReduceAxis>& axes, Name name, const Given<std::string>& combine,
         const Given<Expr>& where) {
        return scatter(to_tensor(base, "scatter"), to_exprs(indices, "the indices of a scatter"),
                       to_expr(value, "scatter"), to_axes(axes, "scatter"), to_name(name, "scatter"),
                       {take<DefinitionError>(combine, "scatter", R"("set", "sum", "max" or "min")"),
                        to_expr(where, "where")});
      },
      "base"_a, "indices"_a, "value"_a, "axes"_a, "name"_a = "scatter", "combine"_a = "set", "where"_a = true,
      "base, with value combined in at indices for each point of axes at which `where` holds.\n\n"
      "`combine` is \"set\", where the last point in row-major order wins; \"sum\", \"max\" or \"min\".");
  module.def(
      "iterate",
      [](const Given<Tensors>& state, const Given<Expr>& steps, const Given<py::function>& step, Name name) {
        const Tensors initial = to_tensors(state, "iterate");
        const py::function function = to_function(step, "iterate");
        const auto next = [&](const Expr& t, const Tensors& now) {
          return to_tensors(call_with(function, py::make_tuple(Expr(t)) + py::tuple(py::cast(now))),
                            "the result of the step of an iterate");
        };
        const Names names = is_list(name) ? to_names(name, "iterate")
                                          : Names(std::vector(initial.size(), to_name(name, "iterate")));
        return like(is_list(name) || initial.size() == 1 ? py::handle(name) : py::handle(state),
                    iterate(initial, to_expr(steps, "the steps of an iterate"), next, names));
      },
      "state"_a, "steps"_a, "step"_a, "name"_a = "iterate",
      "The state, a tensor or a tuple of them, after so many steps. step(t, *state) builds any computes and "
      "returns the "
      "next state.\n\n`steps` is a number, a size or an integer scalar, and storage does not grow with it.");
}

}  // namespace lanewise::python
