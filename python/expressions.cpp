#include <fmt/format.h>
#include <pybind11/native_enum.h>

#include "dsl/language/fast.h"
#include "ir/support/error.h"
#include "python/bindings.h"

namespace lanewise::python {
namespace {

using Unary = Expr (*)(const Expr&);
using Binary = Expr (*)(const Expr&, const Expr&);
using Ternary = Expr (*)(const Expr&, const Expr&, const Expr&);
using Operand = const Given<Expr>&;

void bind_types(py::module_& module) {
  py::native_enum<DType> types(module, "DType", "enum.Enum", "The type of a tensor's elements.");
  for (const DType type : ir::tensor_types)
    types.value(type == bool_ ? "bool_" : std::string(name_of(type)).c_str(), type);
  types.export_values().finalize();
}

void bind_operators(py::class_<Expr>& type) {
  const auto forward = [&](const std::string& name, const char* symbol, Binary apply) {
    type.def(("__" + name + "__").c_str(),
             [=](const Expr& self, Operand other) { return apply(self, to_expr(other, symbol)); });
  };
  const auto both = [&](const std::string& name, const char* symbol, Binary apply) {
    forward(name, symbol, apply);
    type.def(("__r" + name + "__").c_str(),
             [=](const Expr& self, Operand other) { return apply(to_expr(other, symbol), self); });
  };
  both("add", "+", operator+);
  both("sub", "-", operator-);
  both("mul", "*", operator*);
  both("truediv", "/", true_divide);
  both("floordiv", "//", floor_divide);
  both("mod", "%", operator%);
  both("pow", "**", pow);
  both("and", "&", operator&);
  both("or", "|", operator|);
  both("xor", "^", operator^);
  both("lshift", "<<", operator<<);
  both("rshift", ">>", operator>>);
  forward("lt", "<", operator<);
  forward("le", "<=", operator<=);
  forward("gt", ">", operator>);
  forward("ge", ">=", operator>=);
  forward("eq", "==", operator==);
  forward("ne", "!=", operator!=);
  type.def("__neg__", Unary{operator-});
  type.def("__invert__", Unary{operator~});
  type.def("__abs__", Unary{abs});
  type.def("__pos__", Unary{[](const Expr& self) { return self; }});
}

void refuse_conversions(py::class_<Expr>& type) {
  const auto refuse = [&](const char* method, const char* lacks, const char* advice) {
    type.def(method, [=](const Expr& self) {
      throw DefinitionError(
          fmt::format("`{}` has no {} until the kernel runs. {}", self.str(), lacks, advice));
    });
  };
  refuse("__bool__", "truth value",
         "Write select(condition, a, b) for `if`, `(0 <= y) & (y < H)` for `0 <= y < H`, `& | ~` for "
         "`and or not`, and maximum() or minimum() for max() or min().");
  refuse("__float__", "value", "Use cast(x, f32) for float(x), and lanewise's functions for those of math.");
  refuse("__index__", "value", "Use cast(x, i32) for int(x), and a reduce_axis to loop over a size.");
}

void bind_functions(py::module_& module) {
  const auto unary = [&](const char* name, Unary apply, const char* doc) {
    module.def(name, [=](Operand x) { return apply(to_expr(x, name)); }, "x"_a, doc);
  };
  unary("abs", abs, "The absolute value.");
  unary("floor", floor, "Rounds toward minus infinity.");
  unary("ceil", ceil, "Rounds toward infinity.");
  unary("round", round, "Rounds to the nearest whole number, ties to even.");
  unary("sqrt", sqrt, "The square root.");
  unary("rsqrt", rsqrt, "One over the square root.");
  unary("exp", exp, "e to the power x.");
  unary("exp2", exp2, "2 to the power x.");
  unary("log", log, "The natural logarithm.");
  unary("log2", log2, "The logarithm to base 2.");
  unary("sin", sin, "The sine of x radians.");
  unary("cos", cos, "The cosine of x radians.");
  unary("tanh", tanh, "The hyperbolic tangent.");
  unary("erf", erf, "The error function.");
  unary("log1p", log1p, "log(1 + x), accurate for small x.");
  unary("expm1", expm1, "exp(x) - 1, accurate for small x.");
  unary("sigmoid", sigmoid, "1 / (1 + exp(-x)), with no overflow on the way.");
  unary("tan", tan, "The tangent of x radians.");
  unary("asin", asin, "The angle whose sine is x.");
  unary("acos", acos, "The angle whose cosine is x.");
  unary("atan", atan, "The angle whose tangent is x.");
  unary("sinh", sinh, "The hyperbolic sine.");
  unary("cosh", cosh, "The hyperbolic cosine.");
  unary("cbrt", cbrt, "The cube root.");
  unary("erfc", erfc, "1 - erf(x), accurate for large x.");
  unary("trunc", trunc, "Rounds toward zero.");
  unary("isnan", isnan, "Whether x is NaN.");
  unary("isinf", isinf, "Whether x is infinite.");
  unary("popcount", popcount, "How many bits of an integer are set.");
  unary("clz", clz, "How many zeros lead the bits of an integer, in its own width.");

  const auto binary = [&](const char* name, Binary apply, const char* doc) {
    module.def(
        name, [=](Operand a, Operand b) { return apply(to_expr(a, name), to_expr(b, name)); }, "a"_a, "b"_a,
        doc);
  };
  binary("maximum", maximum, "The larger operand, or NaN if either is NaN.");
  binary("minimum", minimum, "The smaller operand, or NaN if either is NaN.");
  binary("fmax", fmax, "The larger operand, ignoring NaN.");
  binary("fmin", fmin, "The smaller operand, ignoring NaN.");
  binary("pow", pow, "a to the power b.");
  binary("atan2", atan2, "The angle of the point (b, a), from -pi to pi.");
  binary("hypot", hypot, "sqrt(a * a + b * b), with no overflow on the way.");
  binary("copysign", copysign, "The magnitude of a, with the sign of b.");

  const auto ternary = [&](const char* name, Ternary apply, std::array<py::arg, 3> names, const char* doc) {
    module.def(
        name,
        [=](Operand a, Operand b, Operand c) {
          return apply(to_expr(a, name), to_expr(b, name), to_expr(c, name));
        },
        names[0], names[1], names[2], doc);
  };
  ternary("select", select, {"cond"_a, "a"_a, "b"_a},
          "a where cond holds, and b elsewhere. Only the taken side is read.");
  ternary("clamp", clamp, {"x"_a, "lo"_a, "hi"_a}, "x, limited to the range from lo to hi, both included.");
  ternary("fma", fma, {"a"_a, "b"_a, "c"_a}, "a * b + c, rounded once.");

  module.def(
      "cast",
      [](Operand x, const Given<DType>& dtype) { return cast(to_expr(x, "cast"), to_dtype(dtype, "cast")); },
      "x"_a, "dtype"_a, "Converts x. Float to integer saturates, and NaN gives 0.");
  module.def(
      "bitcast",
      [](Operand x, const Given<DType>& dtype) {
        return bitcast(to_expr(x, "bitcast"), to_dtype(dtype, "bitcast"));
      },
      "x"_a, "dtype"_a, "The bits of x, as another type of the same size.");
  module.def(
      "debug_print",
      [](Operand value, const std::string& label, const Given<std::vector<Expr>>& shown, Operand when) {
        return debug_print(to_expr(value, "debug_print"), label, to_exprs(shown, "debug_print"),
                           to_expr(when, "debug_print"));
      },
      "value"_a, "label"_a, "shown"_a = py::tuple(), "when"_a = true,
      "Gives value. Each time the kernel evaluates it where `when` holds, it prints label, shown and value.");
}

/// lanewise.fast gives these their public names.
void bind_approximations(py::module_& module) {
  const auto unary = [&](const std::string& name, Unary apply, const char* doc) {
    module.def(("_fast_" + name).c_str(),
               [apply, use = "fast." + name](Operand x) { return apply(to_expr(x, use)); }, "x"_a, doc);
  };
  unary("exp", fast::exp, "e to the power x, within 3 + 1.25 |x| ulp. A subnormal result may be 0.");
  unary("exp2", fast::exp2, "2 to the power x, within 3 ulp. A subnormal result may be 0.");
  unary("tanh", fast::tanh, "The hyperbolic tangent, within a relative error of 2 ** -11.");
  unary("sigmoid", fast::sigmoid, "1 / (1 + exp(-x)), within 9 + 1.25 |x| ulp. A subnormal result may be 0.");
  module.def(
      "_fast_divide",
      [](Operand a, Operand b) { return fast::divide(to_expr(a, "fast.divide"), to_expr(b, "fast.divide")); },
      "a"_a, "b"_a, "a / b, within 2.5 ulp while |b| is between 2 ** -126 and 2 ** 126.");
}

}  // namespace

void bind_expressions(py::module_& module) {
  bind_types(module);
  py::class_<Expr> type(module, "Expr", "A value in a compute. It is only known when the kernel runs.");
  type.def_property_readonly("dtype", &Expr::dtype, "The type that a compute of this expression would have.");
  type.def("__repr__", &Expr::str);
  bind_operators(type);
  refuse_conversions(type);
  type.attr("__hash__") = py::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type)).attr("__hash__");
  type.attr("__array_ufunc__") = py::none();  // so that a NumPy scalar on the left defers to the expression
  bind_functions(module);
  bind_approximations(module);
}

}  // namespace lanewise::python
