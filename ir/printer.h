#pragma once

#include <string>

#include "ir/program.h"

// IR as text, in Python's syntax. Distinct variables and buffers get distinct names and constants are exact,
// so two programs print alike only if they mean the same.
namespace lanewise::ir {

std::string to_string(const Expr& e);
/// The start of that text, for messages.
std::string brief(const Expr& e);
/// Marks the loops over `marked`, if it is defined.
std::string to_string(const Stmt& s, const Expr& marked = {});
std::string to_string(const Program& program);
/// "[4096, n]"
std::string to_string(std::span<const Expr> list);

}  // namespace lanewise::ir
