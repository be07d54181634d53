#pragma once

#include <fmt/format.h>

#include "dsl/language/reductions.h"
#include "dsl/language/tensor.h"
#include "ir/support/error.h"

// What the operators share.
namespace lanewise::ops {

/// Throws DefinitionError unless `holds`.
template <class... Values>
void require(bool holds, fmt::format_string<Values...> problem, Values&&... values) {
  if (!holds) throw DefinitionError(fmt::format(problem, std::forward<Values>(values)...));
}

/// "X: f32[3, n]"
std::string described(const Tensor& x);
/// Counts a negative one from the end.
size_t axis_of(const Tensor& x, int axis, std::string_view operation);
/// Whether two dimensions are the same number, or the same expression of sizes.
bool are_equal(const Expr& a, const Expr& b);

std::vector<Expr> with(std::vector<Expr> list, size_t position, const Expr& replacement);
std::vector<Expr> without(std::vector<Expr> list, size_t position);
std::vector<Expr> inserted(std::vector<Expr> list, size_t position, const Expr& addition);
Expr count_of(const Shape& shape);
/// A point's row-major number, and back.
Expr ravel(const Indices& at, const Shape& shape);
Indices unravel(Expr number, const Shape& shape);
/// `value`, rounded to the type of `x` if that is a float.
Expr like(const Tensor& x, const Expr& value);

}  // namespace lanewise::ops
