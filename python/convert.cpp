#include "python/convert.h"

#include <fmt/format.h>

#include "ir/support/error.h"

namespace lanewise::python {
namespace {

std::optional<Number> to_integer(py::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  const uint64_t large = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

std::string describe(py::handle object) {
  if (object.is_none()) return "None";
  if (py::isinstance<Tensor>(object)) return fmt::format("the tensor '{}'", object.cast<Tensor>().name());
  if (py::isinstance<Expr>(object)) return "the expression " + object.cast<Expr>().str();
  if (PyType_Check(object.ptr()))
    return fmt::format("the class {}", reinterpret_cast<PyTypeObject*>(object.ptr())->tp_name);
  const auto type = py::type::handle_of(object).attr("__name__").cast<std::string>();
  const std::string text = py::repr(object);
  const bool is_brief = text.size() <= 60 && text.find_first_of("\n<") == std::string::npos;
  return is_brief ? fmt::format("the {} {}", type, text) : "an object of type " + type;
}

std::string expected_but_got(std::string_view where, std::string_view wanted, py::handle object) {
  return fmt::format("{}: expected {}, but got {}", where, wanted, describe(object));
}

bool is_list(py::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

bool is_word(py::handle object, std::string_view word) {
  return py::isinstance<py::str>(object) && object.cast<std::string>() == word;
}

py::tuple items_of(py::handle object) {
  if (is_list(object)) return py::reinterpret_borrow<py::object>(object);
  return py::make_tuple(object);
}

std::optional<Number> to_number(py::handle object) {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return to_integer(object);
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (!py::isinstance(object, py::module_::import("numpy").attr("generic"))) return std::nullopt;
  const py::object item = object.attr("item")();
  return py::type::handle_of(item).is(py::type::handle_of(object)) ? std::nullopt : to_number(item);
}

Expr to_expr(py::handle object, std::string_view where) {
  if (py::isinstance<Expr>(object)) return object.cast<Expr>();
  if (const std::optional<Number> number = to_number(object))
    return std::visit([](auto value) { return Expr(value); }, *number);
  std::string message = expected_but_got(where, "an expression or a number of at most 64 bits", object);
  if (py::isinstance<Tensor>(object)) {
    message += fmt::format("; read one element, as in {}[i]", object.cast<Tensor>().name());
  } else if (PySlice_Check(object.ptr())) {
    message += "; give one index for each dimension, and reduce over a reduce_axis";
  } else if (py::hasattr(object, "__dlpack__")) {
    message += "; declare a placeholder for an array, and pass the array at the call";
  }
  throw DefinitionError(message);
}

std::vector<Expr> to_exprs(py::handle object, std::string_view where) {
  std::vector<Expr> exprs;
  for (const py::handle item : items_of(object)) exprs.push_back(to_expr(item, where));
  return exprs;
}

std::string to_name(py::handle object, std::string_view where) {
  return take_as<DefinitionError, std::string>(object, where, "a string for the name");
}

Tensor to_tensor(py::handle object, std::string_view where) {
  return take_as<DefinitionError, Tensor>(object, where, "a tensor");
}

Tensors to_tensors(py::handle object, std::string_view where) {
  Tensors tensors;
  for (const py::handle item : items_of(object)) tensors.push_back(to_tensor(item, where));
  return tensors;
}

ReduceAxes to_axes(py::handle object, std::string_view where) {
  ReduceAxes axes;
  for (const py::handle item : items_of(object))
    axes.push_back(take_as<DefinitionError, ReduceAxis>(item, where, "an axis made by reduce_axis"));
  return axes;
}

std::vector<std::pair<Tensor, Tensor>> to_in_place(py::handle object) {
  std::vector<std::pair<Tensor, Tensor>> pairs;
  if (object.is_none()) return pairs;
  for (const auto [output, input] : take_as<DefinitionError, py::dict>(object, "in_place", "{output: input}"))
    pairs.emplace_back(to_tensor(output, "in_place"), to_tensor(input, "in_place"));
  return pairs;
}

DType to_dtype(py::handle object, std::string_view where) {
  return take_as<DefinitionError, DType>(object, where, "a type such as lanewise.f32");
}

Precision to_precision(py::handle object, std::string_view where) {
  for (const Precision precision : {Precision::exact, Precision::tf32, Precision::split}) {
    if (is_word(object, name_of(precision))) return precision;
  }
  throw ScheduleError(expected_but_got(where, R"("exact", "tf32" or "split" for the precision)", object));
}

py::tuple from_shape(const ir::Exprs& shape) {
  py::list extents;
  for (const ir::Expr& extent : shape) {
    const std::optional<int64_t> constant = ir::as_integer(extent);
    extents.append(constant ? py::cast(*constant) : py::cast(Expr(extent)));
  }
  return extents;
}

py::tuple to_tuple(std::span<const int64_t> extents) {
  const py::tuple result(extents.size());
  for (size_t d = 0; d < extents.size(); ++d) result[d] = extents[d];
  return result;
}

Arguments to_arguments(py::handle given, std::string_view where) {
  if (!is_list(given))
    throw DefinitionError(expected_but_got(where, "a list of the kernel's arguments", given));
  Arguments arguments;
  for (const py::handle argument : given) {
    if (py::isinstance<ScalarArgument>(argument)) {
      arguments.emplace_back(argument.cast<ScalarArgument>());
    } else {
      arguments.emplace_back(take_as<DefinitionError, Tensor>(
          argument, where, "a tensor or a scalar() as an argument (sizes are read from the arrays)"));
    }
  }
  return arguments;
}

Schedule to_schedule(py::handle given, std::string_view where) {
  if (is_list(given)) return Schedule(to_arguments(given, where));
  return take_as<DefinitionError, Schedule>(given, where, "a Schedule, or a list of the kernel's arguments");
}

std::string to_target(py::handle target, std::string_view where) {
  return take_as<BuildError, std::string>(target, where, "a target such as \"cuda\" or \"rocm:gfx942\"");
}

DeviceKind to_device_kind(const std::string& name) {
  if (const std::optional<DeviceKind> kind = device_kind_named(name)) return *kind;
  throw CallError(
      fmt::format("'{}' is not a kind of device; the kinds are cuda, rocm, opencl and host", name));
}

void print_line(std::string_view line) {
  with_gil([&] {
    const py::object print = py::module_::import("builtins").attr("print");
    call_python(py::module_::import("functools").attr("partial")(print, "flush"_a = true), line);
  });
}

}  // namespace lanewise::python
