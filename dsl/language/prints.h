#pragma once

#include "ir/expr.h"

// Both sides of a select are evaluated, so a debug_print has to carry the conditions under which it counts.
namespace lanewise::dsl {

bool has_prints(const ir::Expr& e);
ir::Expr without_prints(const ir::Expr& e);
/// `e`, printing only where `condition` holds, and only on the taken side of each select. Throws
/// DefinitionError if those conditions nest too deeply.
ir::Expr guard_prints(const ir::Expr& e, const ir::Expr& condition = ir::boolean(true));

}  // namespace lanewise::dsl
