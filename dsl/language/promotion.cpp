#include "dsl/language/promotion.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace lanewise::dsl {
namespace {

/// A literal is a constant, or a select between literals.
bool fits(const ir::Expr& literal, DType type) {
  if (literal->op == ir::Op::Select) return fits(literal->args[1], type) && fits(literal->args[2], type);
  if (is_float(type)) return true;
  if (is_float(literal->dtype())) return false;
  const int64_t value = literal->value.integer;
  if (literal->dtype() == u64 && value < 0) return type == u64;
  if (type == DType::index) return value >= -ir::limits::extent && value <= ir::limits::extent;
  return value >= ir::lowest(type).integer && (type == u64 || value <= ir::highest(type).integer);
}

ir::Expr converted(const ir::Expr& literal, DType type) {
  if (literal->op != ir::Op::Select) return ir::cast(type, literal);
  return ir::select(literal->args[0], converted(literal->args[1], type), converted(literal->args[2], type));
}

DType with_literal(DType type, const Expr& literal) {
  if (is_float(literal.node()->dtype())) return is_float(type) ? type : f32;
  if (type == DType::index && !literal_fits(literal, type)) return i64;
  return type == bool_ ? literal.dtype() : type;
}

}  // namespace

bool literal_fits(const Expr& literal, DType type) { return fits(literal.node(), type); }

ir::Expr coerce(const Expr& x, DType type) {
  if (!x.is_literal()) return ir::cast(type, x.node());
  if (!literal_fits(x, type)) {
    throw DefinitionError(
        fmt::format("the literal {} does not fit {}, the type of the other operand; cast that to a "
                    "wider type",
                    x.str(), name_of(type)));
  }
  return converted(x.node(), type);
}

ir::Expr as_data(const Expr& x) { return coerce(x, x.dtype()); }

ir::Expr as_index(const Expr& x, std::string_view use) {
  if (!is_integer(x.node()->dtype())) {
    throw DefinitionError(fmt::format("{} must be an integer, but {} is {}; use // to divide, or cast it",
                                      use, x.is_literal() ? x.str() : ir::brief(x.node()),
                                      name_of(x.dtype())));
  }
  if (x.is_literal() && !literal_fits(x, DType::index)) {
    throw DefinitionError(fmt::format("{} is {}, past the limit of {}", use, x.str(), ir::limits::extent));
  }
  return coerce(x, DType::index);
}

ir::Expr as_condition(const Expr& x, std::string_view use) {
  if (x.node()->dtype() == bool_) return x.node();
  throw DefinitionError(fmt::format("{} needs a condition, but {} is {}; compare it with something", use,
                                    ir::brief(x.node()), name_of(x.dtype())));
}

DType common_type(const Expr& a, const Expr& b, std::string_view operation) {
  const DType left = a.node()->dtype(), right = b.node()->dtype();
  if (a.is_literal() && b.is_literal())
    return is_float(left) || is_float(right) ? f64 : literal_fits(a, i64) && literal_fits(b, i64) ? i64 : u64;
  if (a.is_literal()) return with_literal(right, a);
  if (b.is_literal()) return with_literal(left, b);
  if (left == right || right == bool_) return left;
  if (left == bool_) return right;
  if (is_float(left) != is_float(right)) return arithmetic_type(is_float(left) ? left : right);
  if (is_float(left)) return left == f64 || right == f64 ? f64 : f32;
  const bool with_index = left == DType::index || right == DType::index;
  if (with_index && left != u64 && right != u64) return i64;
  if (is_signed(left) == is_signed(right)) return std::max(left, right);
  throw DefinitionError(fmt::format("'{}' mixes signed and unsigned: {} is {} and {} is {}; cast one of them",
                                    operation, ir::brief(a.node()), name_of(a.dtype()), ir::brief(b.node()),
                                    name_of(b.dtype())));
}

DType arithmetic_type(DType type) { return is_storage_float(type) ? f32 : type == bool_ ? i32 : type; }

DType real_type(DType type) { return type == f64 ? f64 : f32; }

}  // namespace lanewise::dsl
