#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "dsl/language/expr.h"

// The type rules of the language. An expression of only literals, indices and sizes has no width until it
// meets data or a cast. Till then it is kept twice: in 32 bits, as it would be stored, and in 64.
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

/// `x` as a value of `type`, from its 64-bit form if it has one.
ir::Expr widened(const Expr& x, DType type);
/// A literal in the type that it is stored in, still without a width.
Expr settled(const Expr& literal);
/// `x` as an operand beside `other`: only constants stay literals through arithmetic.
Expr settled(const Expr& x, const Expr& other);
/// What `build` makes of `operands` as values of `type`. It has no width if none of them has.
Expr evaluate_in(DType type, const std::vector<Expr>& operands,
                 const std::function<ir::Expr(const ir::Exprs&)>& build);
/// A binary operation, in the `working_type` for the operands' common one.
Expr combine(ir::Op op, const Expr& left, const Expr& right, DType (*working_type)(DType) = arithmetic_type);

}  // namespace lanewise::dsl
