#include <array>

#include "ir/support/op.h"
#include "ir/support/type.h"

namespace lanewise {

int size_of(DType type) {
  constexpr std::array sizes = {2, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 1, 8};
  return sizes[static_cast<size_t>(type)];
}

std::string_view name_of(DType type) {
  constexpr auto names = std::to_array<std::string_view>(
      {"f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool", "index"});
  return names[static_cast<size_t>(type)];
}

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
