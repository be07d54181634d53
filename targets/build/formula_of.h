#pragma once

#include <unordered_map>

#include "ir/expr.h"
#include "targets/runtime/formula.h"

namespace lanewise::targets {

/// The input of a formula that each variable is.
using FormulaInputs = std::unordered_map<ir::Expr, size_t>;

/// Throws BuildError unless `e` is integer arithmetic on `inputs`.
runtime::Formula formula_of(const ir::Expr& e, const FormulaInputs& inputs);

}  // namespace lanewise::targets
