#pragma once

#include <unordered_map>

#include "ir/stmt.h"

// Questions about expressions and statements that several passes and emitters ask.
namespace lanewise::codegen {

/// A vector with the same value in every lane.
bool is_broadcast(const ir::Expr& e);
/// Whether ir::evaluate takes `e`: no memory, float or vector comes into it.
bool can_evaluate(const ir::Expr& e);

/// A condition that is `coefficient * var + rest < 0`, where `rest` does not use the variable.
struct LinearComparison {
  int64_t coefficient = 0;
  ir::Expr rest;
};
std::optional<LinearComparison> linear_comparison(const ir::Expr& condition, const ir::Expr& var);

/// The Loads that `s` itself evaluates, without those of the statements in it. They may repeat.
ir::Exprs own_loads(const ir::Stmt& s);
bool uses_f64(const ir::Stmt& s);
/// The variables in the indices of local buffers.
ir::ExprSet register_indices(const ir::Stmt& body);
/// The lanes of the widest access to each local buffer.
std::unordered_map<ir::Buffer, int> widest_register_accesses(const ir::Stmt& body);

}  // namespace lanewise::codegen
