#include <fmt/format.h>

#include "dsl/language/promotion.h"
#include "dsl/language/value_ranges.h"
#include "ir/printer.h"
#include "ir/support/error.h"

namespace lanewise {
namespace {

using ir::Op;

Expr repeated_product(const Expr& x, int64_t count) {
  if (count == 0) {
    return dsl::evaluate_in(dsl::arithmetic_type(x.dtype()), {x},
                            [](const ir::Exprs& base) { return ir::constant(base[0]->dtype(), 1.0); });
  }
  if (count == 1) return x * 1;
  const Expr root = repeated_product(x, count / 2);
  return count % 2 == 0 ? root * root : root * root * x;
}

void refuse_negative_exponent(const Expr& x, const Expr& y) {
  const ir::Interval range = dsl::ValueRanges()(y.node());
  if (range.low >= 0 || range.high > 0) return;
  throw DefinitionError(fmt::format(
      "an integer to an integer power is an integer, so the negative power {} would give 0; write "
      "pow(cast({}, f32), {})",
      y.is_literal() ? y.str() : ir::brief(y.node()), x.is_literal() ? x.str() : ir::brief(x.node()),
      y.is_literal() ? y.str() : ir::brief(y.node())));
}

}  // namespace

Expr pow(const Expr& x, const Expr& y) {
  const bool is_real = is_float(x.dtype()) || is_float(y.dtype());
  const auto count = y.is_literal() ? ir::as_integer(y.node()) : std::nullopt;
  // Past the fourth power, products of floats would round more than pow does.
  if (count && *count >= 0 && (!is_real || *count <= 4)) return repeated_product(x, *count);
  if (is_real) return dsl::combine(Op::Pow, x, y, dsl::real_type);
  refuse_negative_exponent(x, y);
  const Expr base = dsl::settled(x, y), exponent = dsl::settled(y, x);
  const DType type = dsl::arithmetic_type(dsl::common_type(base, exponent, "pow"));
  return dsl::evaluate_in(type == DType::index ? i64 : type, {base, exponent}, [](const ir::Exprs& operands) {
    return ir::binary(Op::Pow, operands[0], operands[1]);
  });
}

}  // namespace lanewise
