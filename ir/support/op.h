#pragma once

#include <cstdint>
#include <string_view>

namespace lanewise::ir {

/// Every operation that survives lowering is total and free of effects, so both sides of a Select may be
/// evaluated. Operands have the node's own type unless a comment says otherwise.
enum class Op : uint8_t {
  Const,   // scalar; `value`
  Var,     // `var`
  Affine,  // index: value.integer + sum of coefficients[n] * args[n]

  Add,  // data integers wrap; indices use Affine
  Sub,
  Mul,
  Div,  // integers: rounds toward minus infinity, x / 0 = 0, MIN / -1 wraps
  Mod,  // has the divisor's sign, x % 0 = 0; integers only
  Min,  // propagates NaN
  Max,
  FMin,  // ignores NaN; floats only
  FMax,
  And,  // logical on bools, bitwise on integers
  Or,
  Xor,
  Shl,  // a count outside [0, bits) shifts every bit out
  Shr,  // arithmetic when signed
  Pow,
  Atan2,
  Hypot,
  Lt,  // the four comparisons give bool; only Ne is true of NaN
  Le,
  Eq,
  Ne,

  Not,
  Neg,
  Abs,
  Popcount,  // integers only
  Clz,       // of 0, the width
  Floor,
  Ceil,
  Round,  // ties to even
  Trunc,
  Sqrt,
  Rsqrt,
  Exp,
  Exp2,
  Log,
  Log2,
  Sin,
  Cos,
  Tanh,
  Log1p,
  Expm1,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Cbrt,
  Erfc,
  Erf,
  Cast,     // float to integer saturates and NaN gives 0; to bool is `!= 0`; storage floats meet only f32
  Bitcast,  // between data types of one size

  Fma,
  Select,  // (bool with the same lanes, a, b)

  Load,     // `buffer` at indices(); all zeros, and no access, when predicate() is false
  Pack,     // a vector of the scalars in args
  Extract,  // lane `value.integer` of args[0]

  // Lowering removes these.
  Table,   // index: args[1 + args[0]]
  Reduce,  // result `value.integer` of `reducer`; see reducer.h
  Print,   // args[0]; prints `text`, args[2...] and itself where args[1] holds
};

constexpr bool is_binary(Op op) { return op >= Op::Add && op <= Op::Ne; }
constexpr bool is_comparison(Op op) { return op >= Op::Lt && op <= Op::Ne; }
constexpr bool is_unary(Op op) { return op >= Op::Not && op <= Op::Erf; }
/// On floats, a function of the target's math library.
constexpr bool is_library_function(Op op) {
  return (op >= Op::Pow && op <= Op::Hypot) || (op >= Op::Rsqrt && op <= Op::Erf);
}
/// Works lane by lane, and `apply` in scalar.h defines it.
constexpr bool is_lanewise(Op op) { return op >= Op::Add && op <= Op::Select; }

/// The operator or function as users write it: "+", "maximum", "exp".
std::string_view name_of(Op op);

}  // namespace lanewise::ir
