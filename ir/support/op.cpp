#include "ir/support/op.h"

#include <array>

namespace lanewise {

std::string_view ir::name_of(Op op) {
  constexpr auto names = std::to_array<std::string_view>(
      {"const",    "var",   "affine", "+",    "-",     "*",       "/",     "%",      "minimum",
       "maximum",  "fmin",  "fmax",   "&",    "|",     "^",       "<<",    ">>",     "pow",
       "atan2",    "hypot", "<",      "<=",   "==",    "!=",      "~",     "-",      "abs",
       "popcount", "clz",   "floor",  "ceil", "round", "trunc",   "sqrt",  "rsqrt",  "exp",
       "exp2",     "log",   "log2",   "sin",  "cos",   "tanh",    "log1p", "expm1",  "tan",
       "asin",     "acos",  "atan",   "sinh", "cosh",  "cbrt",    "erfc",  "erf",    "cast",
       "bitcast",  "fma",   "select", "load", "pack",  "extract", "table", "reduce", "debug_print"});
  static_assert(names.size() == static_cast<size_t>(Op::Print) + 1);
  return names[static_cast<size_t>(op)];
}

}  // namespace lanewise
