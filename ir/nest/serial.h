#pragma once

#include "ir/stmt.h"

namespace lanewise::ir {

/// Turns the Reduce and Print nodes of `values` into statements, which are returned and must run first.
/// Nothing is printed where `is_real` is false.
Stmt extract_statements(Exprs& values, const Expr& is_real);

/// One step of a reduction: `totals`, which are Loads, take `terms` in where `predicate` holds.
Stmt accumulate(const Reducer& reducer, const Exprs& totals, const Exprs& terms, const Expr& predicate);

/// Stores each of `values` to the place that its counterpart in `places` loads from.
Stmt assign(const Exprs& places, const Exprs& values, const Expr& predicate = boolean(true));

/// A Load of a new local buffer for each of `values`, with the same type.
Exprs registers_like(const Exprs& values, const std::string& name, const Exprs& coordinates = {},
                     const std::string& tensor = {}, Scope scope = Scope::thread);

}  // namespace lanewise::ir
