#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "dsl/language/reductions.h"
#include "dsl/schedule/schedule.h"
#include "python/gil.h"
#include "targets/runtime/device.h"

// Python values to C++ ones, with errors that say what was expected and what came.
namespace lanewise::python {

using namespace py::literals;

/// A parameter that is documented as a T but takes any object, so that `take` can word the error.
template <class T>
struct Given : py::object {
  using py::object::object;
  static bool check_(py::handle /*object*/) { return true; }
};

/// "the float 2.5", "the tensor 'A'", "a dict"
std::string describe(py::handle object);
std::string expected_but_got(std::string_view where, std::string_view wanted, py::handle object);

template <class Kind, class T>
T take_as(py::handle object, std::string_view where, std::string_view wanted) {
  py::detail::make_caster<T> caster;
  const bool convert = !std::is_arithmetic_v<T>;  // or 2.5 would pass for 2
  if (object.is_none() || !caster.load(object, convert)) throw Kind(expected_but_got(where, wanted, object));
  return py::detail::cast_op<T>(caster);
}

template <class Kind, class T>
T take(const Given<T>& object, std::string_view where, std::string_view wanted) {
  return take_as<Kind, T>(object, where, wanted);
}

bool is_list(py::handle object);
bool is_word(py::handle object, std::string_view word);
/// The items of a list or tuple, or else the object itself.
py::tuple items_of(py::handle object);

using Number = std::variant<bool, int64_t, uint64_t, double>;
/// Of Python or of NumPy. Nothing for any other object, or for an integer of more than 64 bits.
std::optional<Number> to_number(py::handle object);
Expr to_expr(py::handle object, std::string_view where);
std::vector<Expr> to_exprs(py::handle object, std::string_view where);
std::string to_name(py::handle object, std::string_view where);
Tensor to_tensor(py::handle object, std::string_view where);
Tensors to_tensors(py::handle object, std::string_view where);
ReduceAxes to_axes(py::handle object, std::string_view where);
/// From None, or from {output: input}.
std::vector<std::pair<Tensor, Tensor>> to_in_place(py::handle object);
DType to_dtype(py::handle object, std::string_view where);
Precision to_precision(py::handle object, std::string_view where);
/// Constant extents become ints.
py::tuple from_shape(const ir::Exprs& shape);
py::tuple to_tuple(std::span<const int64_t> extents);
Arguments to_arguments(py::handle given, std::string_view where);
/// Also takes a list of arguments.
Schedule to_schedule(py::handle given, std::string_view where);
std::string to_target(py::handle target, std::string_view where);
DeviceKind to_device_kind(const std::string& name);
/// Through sys.stdout, so that a notebook shows it.
void print_line(std::string_view line);

}  // namespace lanewise::python

template <class T>
struct pybind11::detail::handle_type_name<lanewise::python::Given<T>> {
  static constexpr auto name = make_caster<T>::name;
};
