#pragma once

#include <string>

#include "dsl/language/expr.h"
#include "ir/definition.h"

// The limits on the size of expressions. Each check throws DefinitionError.
namespace lanewise::dsl {

/// A new expression, unless it is nested too deeply.
Expr checked(ir::Expr node, bool is_literal = false);
/// What counts toward limits::expression_nodes.
int64_t count_operations(const ir::Expr& e);
/// Sets the depth of a compute, and checks that and its count of operations.
void check_size(const std::string& name, ir::Definition& definition);

}  // namespace lanewise::dsl
