#include "ir/support/op.h"

#include <array>

namespace lanewise {

std::string_view ir::name_of(Op op) {
  constexpr auto names = std::to_array<std::string_view>(
      {"const",  "var",  "affine", "+",       "-",     "*",      "/",          "%",     "minimum", "maximum",
       "fmin",   "fmax", "&",      "|",       "^",     "<<",     ">>",         "pow",   "<",       "<=",
       "==",     "!=",   "~",      "-",       "abs",   "floor",  "ceil",       "round", "sqrt",    "rsqrt",
       "exp",    "exp2", "log",    "log2",    "sin",   "cos",    "tanh",       "erf",   "cast",    "fma",
       "select", "load", "pack",   "extract", "table", "reduce", "debug_print"});
  static_assert(names.size() == static_cast<size_t>(Op::Print) + 1);
  return names[static_cast<size_t>(op)];
}

}  // namespace lanewise
