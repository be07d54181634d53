#include <fmt/format.h>

#include "dsl/language/reductions.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {
namespace {

using Name = const Given<std::string>&;

void bind_tensor_type(py::module_& module) {
  py::class_<Tensor> type(module, "Tensor", "An input, a compute, or a copy that a schedule made.");
  for (const char* method : {"__call__", "__neg__", "__add__", "__radd__", "__sub__", "__rsub__", "__mul__",
                             "__rmul__", "__truediv__", "__rtruediv__", "__matmul__"}) {
    type.def(method, [](const Tensor& self, const py::args&) {
      throw DefinitionError(
          fmt::format("a compute cannot use the tensor '{0}' as a whole; read one element, with square "
                      "brackets, as in {0}[i]",
                      self.name()));
    });
  }
  type.def_property_readonly("name", &Tensor::name)
      .def_property_readonly("dtype", &Tensor::dtype)
      .def_property_readonly(
          "shape", [](const Tensor& self) { return from_shape(self.buffer()->shape); },
          "An int for each fixed extent, and an expression for each of the others.")
      .def("__getitem__",
           [](const Tensor& self, const Given<Indices>& indices) {
             return self.at(to_exprs(indices, "indexing " + self.name()));
           })
      .def("__iter__",
           [](const Tensor& self) {
             throw DefinitionError(fmt::format(
                 "the tensor '{0}' cannot be iterated over; write sum({0}[k], k) with a reduce_axis k",
                 self.name()));
           })
      .def(
          "__eq__", [](const Tensor& self, const Tensor& other) { return self == other; }, py::is_operator())
      .def("__hash__", [](const Tensor& self) { return std::hash<ir::Buffer>{}(self.buffer()); })
      .def("__repr__", [](const Tensor& self) {
        return fmt::format("{}: {}{}", self.name(), name_of(self.dtype()),
                           ir::to_string(self.buffer()->shape));
      });
}

void bind_inputs(py::module_& module) {
  const py::class_<ScalarArgument, Expr> scalar_type(module, "ScalarArgument",
                                                     "A value that is passed at the call.");
  module.def(
      "placeholder",
      [](const Given<Shape>& shape, const Given<DType>& dtype, Name name) {
        return placeholder(to_exprs(shape, "the shape of a placeholder"), to_dtype(dtype, "placeholder"),
                           to_name(name, "placeholder"));
      },
      "shape"_a, "dtype"_a = f32, "name"_a = "input", "An array that is passed at the call.");
  module.def(
      "size_var", [](Name name) { return size_var(to_name(name, "size_var")); }, "name"_a,
      "A size that is read from the arrays at the call.");
  module.def(
      "scalar",
      [](const Given<DType>& dtype, Name name) {
        return scalar(to_dtype(dtype, "scalar"), to_name(name, "scalar"));
      },
      "dtype"_a, "name"_a, "A value that is passed at the call. List it among the kernel's arguments.");
}

void bind_reductions(py::module_& module) {
  const py::class_<ReduceAxis, Expr> axis_type(module, "ReduceAxis",
                                               "An index that a reduction runs over, from 0 to its extent.");
  module.def(
      "reduce_axis",
      [](const Given<Expr>& extent, Name name) {
        return reduce_axis(to_expr(extent, "reduce_axis"), to_name(name, "reduce_axis"));
      },
      "extent"_a, "name"_a = "k",
      "An index to reduce over. Its extent may depend on the indices of the compute, and on earlier axes.");

  const auto reduction = [&](const char* name, Expr (*apply)(const Expr&, const ReduceAxes&),
                             const char* doc) {
    module.def(
        name,
        [=](const Given<Expr>& x, const Given<ReduceAxis>& axis, const Given<Expr>& where) {
          return apply(to_expr(x, name), to_axes(axis, name).where(to_expr(where, "where")));
        },
        "expr"_a, "axis"_a, py::kw_only(), "where"_a = true, doc);
  };
  reduction("sum", sum,
            "The sum over an axis, or a list of axes. Bools and narrow integers add in 32 or 64 bits.");
  reduction("prod", prod, "The product over an axis, or a list of axes.");
  reduction("reduce_max", reduce_max, "The largest value over the axes, or NaN if there is one.");
  reduction("reduce_min", reduce_min, "The smallest value over the axes, or NaN if there is one.");
  reduction("reduce_fmax", reduce_fmax, "The largest value over the axes, ignoring NaN.");
  reduction("reduce_fmin", reduce_fmin, "The smallest value over the axes, ignoring NaN.");
  reduction("argmax", argmax,
            "The lowest position of the largest value, as i64; row-major over several axes.");
  reduction("argmin", argmin,
            "The lowest position of the smallest value, as i64; row-major over several axes.");
}

}  // namespace

void bind_tensors(py::module_& module) {
  bind_tensor_type(module);
  bind_inputs(module);
  bind_reductions(module);
}

}  // namespace lanewise::python
