#include "dsl/ops/indexing.h"

#include "dsl/language/definitions.h"
#include "ir/printer.h"

namespace lanewise::ops {

std::string described(const Tensor& x) {
  return fmt::format("{}: {}{}", x.name(), name_of(x.dtype()), ir::to_string(x.buffer()->shape));
}

size_t axis_of(const Tensor& x, int axis, std::string_view operation) {
  return dsl::checked_axis(axis, x.shape().size(), x.name(), fmt::format("take {} along", operation));
}

bool are_equal(const Expr& a, const Expr& b) { return ir::is_true((a == b).node()); }

std::vector<Expr> with(std::vector<Expr> list, size_t position, const Expr& replacement) {
  list[position] = replacement;
  return list;
}

std::vector<Expr> without(std::vector<Expr> list, size_t position) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(position));
  return list;
}

std::vector<Expr> inserted(std::vector<Expr> list, size_t position, const Expr& addition) {
  list.insert(list.begin() + static_cast<ptrdiff_t>(position), addition);
  return list;
}

Expr count_of(const Shape& shape) {
  return Expr(ir::product(dsl::checked_shape(shape, "an operator's result")));
}

Expr ravel(const Indices& at, const Shape& shape) {
  Expr number = 0;
  for (size_t d = 0; d < at.size(); ++d) number = number * shape[d] + at[d];
  return number;
}

Indices unravel(Expr number, const Shape& shape) {
  Indices at = shape;
  for (size_t d = shape.size(); d-- > 0; number = number / shape[d])
    at[d] = clamp(number % shape[d], 0, shape[d] - 1);
  return at;
}

Expr like(const Tensor& x, const Expr& value) { return is_float(x.dtype()) ? cast(value, x.dtype()) : value; }

}  // namespace lanewise::ops
