#include "codegen/opencl/names.h"

#include <fmt/format.h>

#include <algorithm>

namespace lanewise::codegen::opencl {
namespace {

// Keywords, predefined macros, and the functions that emitted code calls. A variable may shadow any other.
constexpr std::string_view reserved_words =
    " alignas alignof asm auto break case complex const constant constexpr continue default defined do else "
    "enum extern false for generic global goto if imaginary inline kernel linux local nullptr pipe private "
    "read_only read_write register restrict return signed sizeof static static_assert struct switch "
    "thread_local true typedef typeof typeof_unqual uniform union unix unsigned vec_step vector void "
    "volatile while write_only kernel_exec "
    "barrier ceil cos erf exp exp2 fabs floor fma fmax fmin isnan log log2 max min pow printf rint rsqrt sin "
    "sqrt tanh native_recip acos asin atan atan2 cbrt clz cosh erfc expm1 hypot log1p popcount sinh tan "
    "trunc "
    "atom_add atom_min atom_max ";
constexpr std::string_view type_words =
    " bool char uchar short ushort int uint long ulong ulonglong half float double quad ";

bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_alphanumeric(char c) { return is_lower(c) || is_digit(c) || (c >= 'A' && c <= 'Z'); }

bool is_among(std::string_view words, std::string_view name) {
  return words.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

bool is_reserved(std::string_view name) {
  // Each driver has macros of its own, but they are all in capitals or have one of these prefixes.
  if (name.size() > 2 && std::ranges::none_of(name, is_lower)) return true;
  for (const char* prefix : {"cl_", "cles_", "clk_", "CL", "lw_", "as_", "convert_", "get_", "atomic_",
                             "memory_", "intel_", "vload", "vstore"}) {
    if (name.starts_with(prefix)) return true;
  }
  const std::string_view before_width = name.substr(0, name.find_first_of("0123456789"));
  return name.ends_with("_t") || name == "i386" || is_among(reserved_words, name) ||
         is_among(type_words, before_width);
}

/// Letters and digits, with one underscore for each run of anything else between them.
std::string identifier_like(std::string_view text) {
  constexpr size_t longest = 48;
  std::string name;
  for (const char c : text.substr(0, longest)) {
    if (is_alphanumeric(c)) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() || is_digit(name[0]) ? "v" + name : name;
}

}  // namespace

std::string Names::claim(std::string_view wanted) {
  const std::string stem = identifier_like(wanted);
  const auto safe = [](const std::string& name) { return is_reserved(name) ? name + '_' : name; };
  std::string name = safe(stem);
  for (int& uses = uses_[name]; uses++ > 0;) {
    name = safe(fmt::format("{}_{}", stem, uses));
    if (uses_.emplace(name, 1).second) break;
  }
  return name;
}

std::string escaped_for_printf(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '%') {
      escaped += "%%";
    } else if (c < ' ' || c > '~' || c == '"' || c == '\\' || c == '?') {  // ?? begins a trigraph
      escaped += c == '\0' ? " " : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace lanewise::codegen::opencl
