#pragma once

#include <string_view>

#include "dsl/language/expr.h"

// The type rules of the language.
namespace lanewise::dsl {

/// `x` as a value of `type`. A literal that does not fit is refused.
ir::Expr coerce(const Expr& x, DType type);
/// `x` in the type that a tensor would hold it in.
ir::Expr as_data(const Expr& x);
/// `x` as an index. `use` completes "... must be an integer".
ir::Expr as_index(const Expr& x, std::string_view use);
ir::Expr as_condition(const Expr& x, std::string_view use);

/// The type that can stand for both. It may be a storage type, bool or index.
DType common_type(const Expr& a, const Expr& b, std::string_view operation);
/// The type that arithmetic on `type` is done in.
DType arithmetic_type(DType type);
/// Like arithmetic_type, but integers become f32.
DType real_type(DType type);
bool literal_fits(const Expr& literal, DType type);

}  // namespace lanewise::dsl
