#pragma once

#include "ir/expr.h"

namespace lanewise::codegen {

/// Of the register that is set where a masked product meets an infinity or a NaN. The report takes it to be
/// clear.
inline constexpr const char* leak_flag_name = "may_leak";

inline bool is_leak_flag(const ir::Expr& e) {
  return e->op == ir::Op::Load && e->buffer->space == Space::local && e->dtype() == bool_ &&
         e->buffer->name == leak_flag_name;
}

}  // namespace lanewise::codegen
