#include "dsl/language/promotion.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/size_checks.h"
#include "dsl/language/value_ranges.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Op;

/// A literal is a constant, or a select between literals.
bool fits(const ir::Expr& literal, DType type) {
  if (literal->op == Op::Select) return fits(literal->args[1], type) && fits(literal->args[2], type);
  if (is_float(type)) return true;
  if (is_float(literal->dtype())) return false;
  const int64_t value = literal->value.integer;
  if (literal->dtype() == u64 && value < 0) return type == u64;
  if (type == DType::index) return value >= -ir::limits::extent && value <= ir::limits::extent;
  return value >= ir::lowest(type).integer && (type == u64 || value <= ir::highest(type).integer);
}

ir::Expr converted(const ir::Expr& literal, DType type) {
  if (literal->op != Op::Select) return ir::cast(type, literal);
  return ir::select(literal->args[0], converted(literal->args[1], type), converted(literal->args[2], type));
}

/// An integer that arithmetic has made of literals alone, such as 3 * select(c, 1, 2).
bool is_open_integer(const Expr& x) { return x.wide().defined() && is_integer(x.node()->dtype()); }

/// Whether `x` leaves the width of a float that is made from it open. A condition has none to give.
bool has_no_width(const Expr& x) {
  const ir::Expr& node = x.node();
  if (x.is_literal() || x.wide().defined() || ir::is_index(node) || node->dtype() == bool_) return true;
  const auto is_scalar = [](const ir::Expr& e) { return e->op == Op::Var && !ir::is_index(e); };
  // Shifts and large products turn indices into i64.
  return is_integer(node->dtype()) && !node->reads_memory && !ir::has_node(node, is_scalar);
}

DType with_literal(const Expr& x, const Expr& literal) {
  const DType type = x.node()->dtype();
  // Few numbers survive as an 8-bit float.
  const ir::Expr& value = literal.node();
  if (is_float8(type) &&
      (value->op != Op::Const || ir::cast(f64, ir::cast(type, value)) != ir::cast(f64, value)))
    return f32;
  if (is_float(literal.node()->dtype())) return is_float(type) ? type : f32;
  if ((type == DType::index || is_open_integer(x)) && !literal_fits(literal, type)) return i64;
  return type == bool_ ? literal.dtype() : type;
}

/// Whether `x` has no width yet, and takes that of `data`.
bool takes_type_of(const Expr& x, const Expr& data) {
  const DType type = data.node()->dtype();
  if (!x.wide().defined() || data.wide().defined()) return false;
  if (!is_open_integer(x)) return is_float(x.dtype()) && is_float(type);
  return is_integer(type) && type != DType::index && fits_in(ValueRanges()(x.node()), type);
}

/// Whether i64, in which indices meet data, holds every value of `x`.
bool meets_indices(const Expr& x) { return x.node()->dtype() != u64 || ValueRanges()(x.node()).bounded(); }

/// The type of the 64-bit form of a result in `type`, if these operands leave its width open.
std::optional<DType> wide_type(DType type, const std::vector<Expr>& operands) {
  const auto has_wide_form = [](const Expr& x) { return x.wide().defined(); };
  const auto is_of_literals = [](const Expr& x) { return x.is_literal() || is_open_integer(x); };
  if (type == f32 && std::ranges::all_of(operands, has_no_width)) return f64;
  if (type == bool_ && std::ranges::any_of(operands, has_wide_form)) return bool_;
  if ((type == i32 || type == i64) && std::ranges::all_of(operands, is_of_literals)) return i64;
  return std::nullopt;
}

/// An index never wraps, so a product that could is done on i64.
bool could_wrap(const ir::Expr& a, const ir::Expr& b) {
  const bool is_scaled = a->op == Op::Const || b->op == Op::Const;
  const auto is_open = [&](const ir::Expr& var) {
    // A call can check a size, but not an extent from data. Scaling such an axis still gives an index.
    const bool is_final = var->var->extent.defined() && var->var->extent->op == Op::Const;
    return var->range.high >= ir::limits::extent / 256 && (is_scaled || !is_final);
  };
  const auto is_static = [&](const ir::Expr& index) {
    const auto [low, high] = index->range;
    return std::max(-low, high) < ir::limits::extent / 256 ||
           std::ranges::none_of(ir::free_variables(index), is_open);
  };
  // No tensor has a stride past the limit of extents, whatever the run-time sizes are.
  const auto weight = [](const ir::Expr& index) {
    int64_t most = index->op == Op::Const ? std::abs(index->value.integer) : 1;
    for (const int64_t coefficient : index->coefficients) most = std::max(most, std::abs(coefficient));
    return ir::Interval{0, most};
  };
  if (!is_static(a) || !is_static(b)) return (weight(a) * weight(b)).high > ir::limits::extent;
  return !(a->range * b->range).within(-(int64_t{1} << 60), int64_t{1} << 60);
}

}  // namespace

bool literal_fits(const Expr& literal, DType type) {
  return ir::with_large_stack([&] { return fits(literal.node(), type); });
}

ir::Expr coerce(const Expr& x, DType type) {
  if (type == f64 && x.wide().defined()) return widened(x, type);
  if (!x.is_literal()) return ir::with_large_stack([&] { return ir::cast(type, x.node()); });
  if (!literal_fits(x, type)) {
    throw DefinitionError(
        fmt::format("the literal {} does not fit {}, the type of the other operand; cast that to a "
                    "wider type",
                    x.str(), name_of(type)));
  }
  return ir::with_large_stack([&] { return converted(x.node(), type); });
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
  if (a.is_literal()) return with_literal(b, a);
  if (b.is_literal()) return with_literal(a, b);
  if (left == right || right == bool_ || takes_type_of(b, a)) return left;
  if (left == bool_ || takes_type_of(a, b)) return right;
  if (is_float(left) != is_float(right)) return arithmetic_type(is_float(left) ? left : right);
  if (is_float(left)) return left == f64 || right == f64 ? f64 : f32;
  const bool with_index = left == DType::index || right == DType::index;
  if (with_index && meets_indices(a) && meets_indices(b)) return i64;
  if (is_signed(left) == is_signed(right)) return std::max(left, right);
  throw DefinitionError(fmt::format("'{}' mixes signed and unsigned: {} is {} and {} is {}; cast one of them",
                                    operation, ir::brief(a.node()), name_of(a.dtype()), ir::brief(b.node()),
                                    name_of(b.dtype())));
}

DType arithmetic_type(DType type) { return is_storage_float(type) ? f32 : type == bool_ ? i32 : type; }

DType real_type(DType type) { return type == f64 ? f64 : f32; }

ir::Expr widened(const Expr& x, DType type) {
  return x.wide().defined() ? ir::cast(type, x.wide()) : coerce(x, type);
}

Expr settled(const Expr& literal) {
  return Expr(as_data(literal), false, literal.wide().defined() ? literal.wide() : literal.node());
}

Expr settled(const Expr& x, const Expr& other) {
  const bool folds = x.node()->op == Op::Const && other.node()->op == Op::Const;
  return x.is_literal() && other.is_literal() && !folds ? settled(x) : x;
}

Expr evaluate_in(DType type, const std::vector<Expr>& operands,
                 const std::function<ir::Expr(const ir::Exprs&)>& build) {
  const auto built_from = [&](ir::Expr (*convert)(const Expr&, DType), DType to) {
    ir::Exprs values;
    for (const Expr& x : operands) values.push_back(convert(x, to));
    return checked(build(values)).node();
  };
  ir::Expr node = built_from(coerce, type);
  const std::optional<DType> wider = wide_type(type, operands);
  if (!wider) return Expr(node);
  if (node->dtype() == i32 && !fits_in(ValueRanges()(built_from(coerce, i64)), i32))
    node = built_from(coerce, i64);
  return Expr(node, false, built_from(widened, *wider));
}

Expr combine(Op op, const Expr& left, const Expr& right, DType (*working_type)(DType)) {
  const Expr a = settled(left, right), b = settled(right, left);
  DType type = working_type(common_type(a, b, name_of(op)));
  if (a.is_literal() && b.is_literal())
    return checked(ir::binary(op, coerce(a, type), coerce(b, type)), true);
  if (type == DType::index && op == Op::Mul && could_wrap(coerce(a, type), coerce(b, type))) type = i64;
  return evaluate_in(type, {a, b},
                     [=](const ir::Exprs& sides) { return ir::binary(op, sides[0], sides[1]); });
}

}  // namespace lanewise::dsl
