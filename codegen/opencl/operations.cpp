#include "codegen/opencl/operations.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>

#include "ir/approximate.h"
#include "ir/support/error.h"

namespace lanewise::codegen::opencl {
namespace {

using ir::Op;
using enum Precedence;

Text call(std::string_view function, std::span<const Text> operands) {
  std::string list;
  for (const Text& operand : operands) list += (list.empty() ? "" : ", ") + operand.code;
  return {fmt::format("{}({})", function, list)};
}

Text infix(const Text& a, std::string_view symbol, const Text& b, Precedence precedence) {
  const Precedence right =
      precedence == loose ? unary : static_cast<Precedence>(static_cast<int>(precedence) - 1);
  const Precedence left = precedence == loose || precedence == comparison ? right : precedence;
  return {fmt::format("{} {} {}", a.within(left), symbol, b.within(right)), precedence};
}

Text arithmetic(Op op, const Text& a, const Text& b) {
  if (op == Op::Neg) return {"-" + a.within(primary), unary};
  return infix(a, name_of(op), b, op == Op::Add || op == Op::Sub ? sum : product);
}

Text on_bools(Op op, const Text& a, const Text& b) {
  if (op == Op::Not) return {"!" + a.within(primary), unary};
  if (op == Op::And || op == Op::Min) return infix(a, "&&", b, conjunction);
  if (op == Op::Xor) return infix(a, "!=", b, comparison);
  return {fmt::format("{} || {}", a.within(comparison), b.within(comparison)), loose};
}

/// The type in which arithmetic on `type` wraps, since C promotes anything narrower to int.
DType wrapping_type(DType type) { return size_of(type) == 8 ? u64 : u32; }

Text signed_text(std::string code) {
  const Precedence precedence = code.starts_with('-') ? unary : primary;
  return {std::move(code), precedence};
}

}  // namespace

std::string Operations::stored_type(ir::Type type) const {
  constexpr std::array names = {"ushort", "ushort", "float", "double", "char",  "short", "int",   "long",
                                "uchar",  "ushort", "uint",  "ulong",  "uchar", "",      "uchar", "uchar"};
  static_assert(names.size() == ir::type_table.size());
  const std::string name = names[static_cast<size_t>(concrete(type.dtype))];
  return type.lanes == 1 ? name : name + std::to_string(type.lanes);
}

std::string Operations::type(ir::Type type) const {
  return type == ir::Type{bool_} ? "bool" : stored_type(type);
}

Text Operations::converted(DType to, const Text& value) const {
  return {fmt::format("({}){}", type({to}), value.within(unary)), unary};
}

Text Operations::constant(DType type, ir::Scalar value) const {
  type = concrete(type);
  if (type == bool_) return {value.integer != 0 ? "true" : "false"};
  if (is_storage_float(type)) {
    uint16_t bits = 0;
    ir::write_scalar(type, value, &bits);
    return converted(type, {fmt::format("{:#06x}", bits)});
  }
  if (is_float(type)) {
    if (!std::isfinite(value.real)) {
      const Text text = signed_text(std::isnan(value.real) ? "NAN"
                                    : value.real < 0       ? "-INFINITY"
                                                           : "INFINITY");
      return type == f32 ? text : converted(type, text);
    }
    std::string digits =
        type == f32 ? fmt::to_string(static_cast<float>(value.real)) : fmt::to_string(value.real);
    if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
    return signed_text(type == f32 ? digits + 'f' : digits);
  }
  if (size_of(type) < 4) return converted(type, signed_text(fmt::to_string(value.integer)));
  if (is_unsigned(type))
    return {fmt::format("{}{}", static_cast<uint64_t>(value.integer), type == u64 ? "UL" : "U")};
  if (value.integer == ir::lowest(type).integer) return {type == i64 ? "LONG_MIN" : "INT_MIN"};
  return signed_text(fmt::format("{}{}", value.integer, type == i64 ? "L" : ""));
}

bool Operations::has_vector_form(const ir::Expr& e) {
  const bool needs_scalars = e->op == Op::Cast || e->op == Op::Bitcast || e->op == Op::Select ||
                             e->op == Op::Min || e->op == Op::Max || ir::is_approximate(e);
  // In PoCL, a huge or infinite lane of these spoils its neighbours.
  const bool is_unreliable = e->op == Op::Sin || e->op == Op::Cos || e->op == Op::Tan;
  return is_float(e->dtype()) && !needs_scalars && !is_unreliable;
}

/// `body` names its operands a and b, their type {T}, its width {bits}, and the type in which it wraps {U}.
Text Operations::call_helper(std::string_view name, DType result, DType operand, std::string_view body,
                             std::span<const Text> operands) {
  const std::string function = fmt::format("lw_{}_{}", name, name_of(concrete(operand)));
  const std::string own = type({operand});
  if (!helpers_.contains(function)) {
    helpers_[function] = fmt::format("static inline {} {}({} a{}) {{\n  {}\n}}\n\n", type({result}), function,
                                     own, operands.size() == 2 ? ", " + own + " b" : "",
                                     fmt::format(fmt::runtime(body), fmt::arg("T", own),
                                                 fmt::arg("U", type({wrapping_type(concrete(operand))})),
                                                 fmt::arg("bits", 8 * size_of(concrete(operand)))));
  }
  return call(function, operands);
}

/// A helper's body. The first macro is NVIDIA's compiler's own; our driver defines the second.
std::string Operations::with_ptx(std::string_view ptx, std::string_view portable) const {
  if (!offers_ptx_) return std::string(portable);
  return fmt::format("#if defined(__NV_CL_C_VERSION) && LW_NVIDIA_MAJOR >= 8\n  {}\n  #else\n  {}\n  #endif",
                     ptx, portable);
}

std::string Operations::definitions() const {
  std::string text;
  for (const auto& [name, definition] : helpers_) text += definition;
  return text;
}

Text Operations::cast(DType from, DType to, std::span<const Text> operand) {
  if (from == to) return operand[0];
  if (to == bool_) return infix(operand[0], "!=", {"0"}, comparison);
  const auto helper = [&](std::string_view body) {
    return call_helper(fmt::format("{}_from", name_of(to)), to, from, body, operand);
  };
  if (from == f16) return helper("return vload_half(0, (const half*)&a);");
  if (from == bf16) return helper("return as_float((uint)a << 16);");
  if (to == f16) return helper("ushort bits;\n  vstore_half_rte(a, 0, (half*)&bits);\n  return bits;");
  if (to == bf16) {
    const std::string portable =
        "const uint bits = as_uint(a);\n"
        "  return isnan(a) ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;";
    const char* ptx = R"(uint pair;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(a));
  return pair;)";
    return helper(with_ptx(ptx, portable));
  }
  if (!is_float(from) || is_float(to)) return converted(to, operand[0]);
  // Drivers disagree about what convert_int_sat does with NaN and at the ends of the range.
  const auto bound = [&](ir::Scalar limit) {
    return fmt::format("{} ? {}", constant(from, ir::convert(limit, to, from)).code,
                       constant(to, limit).code);
  };
  return helper(fmt::format("return isnan(a) ? 0 : a <= {} : a >= {} : ({})a;", bound(ir::lowest(to)),
                            bound(ir::highest(to)), type({to})));
}

Text Operations::approximation(Op op, std::span<const Text> operands) {
  if (op == Op::Div) return arithmetic(Op::Mul, operands[0], call("native_recip", operands.last(1)));
  const bool is_exp2 = op == Op::Exp2;
  const std::string ptx = fmt::format(R"(__asm__("{}.f32 %0, %0;" : "+f"(a));
  return a;)",
                                      is_exp2 ? "ex2.approx.ftz" : "tanh.approx");
  // The specification promises nothing of a native function's special values, and has no native tanh.
  const char* portable = is_exp2
                             ? "return a == 0 ? 1 : a < -126 ? 0 : a < 128 ? native_exp2(a) : a * INFINITY;"
                             : "return fabs(a) < 0x1p-7f ? a : 1 - 2 / (exp2(a * (2 * M_LOG2E_F)) + 1);";
  return call_helper(is_exp2 ? "fast_exp2" : "fast_tanh", f32, f32, with_ptx(ptx, portable), operands);
}

Text Operations::on_floats(const ir::Expr& e, std::span<const Text> operands) {
  const DType dtype = e->dtype();
  switch (e->op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Neg:
      return arithmetic(e->op, operands.front(), operands.back());
    case Op::Min:
    case Op::Max: {
      const bool is_min = e->op == Op::Min;
      const std::string portable = fmt::format("return a {} b || isnan(a) ? a : b;", is_min ? '<' : '>');
      const std::string ptx = fmt::format(R"(float result;
  __asm__("{}.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;)",
                                          is_min ? "min" : "max");
      return call_helper(is_min ? "minimum" : "maximum", dtype, dtype,
                         dtype == f32 ? with_ptx(ptx, portable) : portable, operands);
    }
    case Op::Abs:
      return call("fabs", operands);
    case Op::Round:
      return call("rint", operands);
    default:
      return call(name_of(e->op), operands);
  }
}

Text Operations::divide(const ir::Expr& e, std::span<const Text> operands) {
  const DType dtype = concrete(e->dtype());
  const bool quotient = e->op == Op::Div;
  const ir::Expr &a = e->args[0], &b = e->args[1];
  const int64_t fixed = ir::as_integer(b).value_or(0);
  if (fixed > 0 && std::has_single_bit(static_cast<uint64_t>(fixed)) && size_of(dtype) >= 4) {
    // Both round toward minus infinity, whatever the sign.
    const int64_t number = quotient ? std::countr_zero(static_cast<uint64_t>(fixed)) : fixed - 1;
    return infix(operands[0], quotient ? ">>" : "&", {fmt::to_string(number)}, loose);
  }
  if (is_index(e) && a->range.low >= 0 && b->range.low > 0) {
    const DType natural = wrapping_type(dtype);  // unsigned division is the cheaper
    return converted(dtype,
                     arithmetic(e->op, converted(natural, operands[0]), converted(natural, operands[1])));
  }
  const char* body = is_unsigned(dtype)
                         ? (quotient ? "return b == 0 ? 0 : a / b;" : "return b == 0 ? 0 : a % b;")
                     : quotient ? "if (b == 0) return 0;\n  if (b == -1) return ({T})-({U})a;\n"
                                  "  return a / b - (a % b != 0 && (a < 0) != (b < 0));"
                                : "if (b == 0 || b == -1) return 0;\n  const {T} rest = a % b;\n"
                                  "  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;";
  return call_helper(quotient ? "floor_div" : "floor_mod", dtype, dtype, body, operands);
}

Text Operations::on_integers(const ir::Expr& e, std::span<const Text> operands) {
  const DType dtype = concrete(e->dtype()), wrapping = wrapping_type(dtype);
  const Text &a = operands.front(), &b = operands.back();
  const auto narrowed = [&](const Text& promoted) {
    return size_of(dtype) < 4 ? converted(dtype, promoted) : promoted;
  };
  const auto helper = [&](const char* name, const char* body) {
    return call_helper(name, dtype, dtype, body, operands);
  };
  // NVIDIA's compiler wraps neither the negation of the lowest i16, nor abs of any lowest integer, and can
  // drop an i32's negation from a chain of minima. Inline PTX hides those from it.
  const auto wrapped = [&](const Text& wide) {
    if (dtype != i16 || !offers_ptx_) return converted(dtype, wide);
    const char* ptx = R"(short low;
  __asm__("cvt.u16.u32 %0, %1;" : "=h"(low) : "r"(a));
  return low;)";
    return call_helper("low_half", i16, u32, with_ptx(ptx, "return (short)a;"), {&wide, 1});
  };
  switch (e->op) {
    case Op::Neg:
      if (e->dtype() == i32 && offers_ptx_) {
        const char* ptx = R"(__asm__("not.b32 %0, %0;" : "+r"(a));
  return (uint)a + 1;)";
        return call_helper("negate", i32, i32, with_ptx(ptx, "return -(uint)a;"), operands);
      }
      [[fallthrough]];
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
      if (is_index(e) || dtype == wrapping) return arithmetic(e->op, a, b);
      return wrapped(arithmetic(e->op, converted(wrapping, a), converted(wrapping, b)));
    case Op::Div:
    case Op::Mod:
      return dtype == i16 ? wrapped(divide(e, operands)) : divide(e, operands);
    case Op::Min:
    case Op::Max:
      return call(e->op == Op::Min ? "min" : "max", operands);
    case Op::And:
    case Op::Or:
    case Op::Xor:
      return narrowed(infix(a, name_of(e->op), b, loose));
    case Op::Popcount:
    case Op::Clz:
      return call(name_of(e->op), std::array{converted(dtype, a)});
    case Op::Not:
      return narrowed({"~" + a.within(primary), unary});
    case Op::Abs: {
      if (is_unsigned(dtype)) return a;
      const std::string ptx = fmt::format(R"({{U}} minus = a;
  __asm__("not.b{} %0, %0;" : "+{}"(minus));
  return max(a, ({{T}})(minus + 1));)",
                                          wrapping == u64 ? 64 : 32, wrapping == u64 ? 'l' : 'r');
      return call_helper("abs", dtype, dtype, with_ptx(ptx, "return max(a, ({T})-({U})a);"), operands);
    }
    case Op::Shl:
      return helper("shift_left", "return ({U})b < {bits} ? ({T})(({U})a << b) : 0;");
    case Op::Shr:
      return helper("shift_right", is_signed(dtype) ? "return a >> (({U})b < {bits} ? b : {bits} - 1);"
                                                    : "return b < {bits} ? a >> b : 0;");
    case Op::Pow: {
      const std::string fraction = is_signed(dtype) ? "if (b < 0 && a != 1 && a != -1) return 0;\n  " : "";
      return call_helper("power", dtype, dtype,
                         fraction +
                             "{U} power = 1, square = a;\n"
                             "  for ({U} bits = b; bits != 0; bits >>= 1, square *= square) power *= bits & "
                             "1 ? square : 1;\n"
                             "  return power;",
                         operands);
    }
    default:
      ir::internal_error("not an operation on integers");
  }
}

Text Operations::apply(const ir::Expr& e, std::span<const Text> operands) {
  const DType dtype = concrete(e->dtype());
  if (e->op == Op::Cast) return cast(concrete(e->args[0]->dtype()), dtype, operands);
  if (e->op == Op::Bitcast)
    return call("as_" + type({dtype}), std::array{converted(e->args[0]->dtype(), operands[0])});
  if (is_comparison(e->op)) return infix(operands[0], name_of(e->op), operands[1], comparison);
  if (e->op == Op::Select) {
    const Text choice = {fmt::format("{} ? {} : {}", operands[0].within(conjunction), operands[1].within(sum),
                                     operands[2].within(sum)),
                         loose};
    return size_of(dtype) < 4 && dtype != bool_ ? converted(dtype, choice) : choice;
  }
  if (ir::is_approximate(e)) return approximation(e->op, operands);
  if (dtype == bool_) return on_bools(e->op, operands.front(), operands.back());
  return is_float(dtype) ? on_floats(e, operands) : on_integers(e, operands);
}

}  // namespace lanewise::codegen::opencl
