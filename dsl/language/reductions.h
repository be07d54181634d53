#pragma once

#include <string>
#include <vector>

#include "dsl/language/expr.h"

namespace lanewise {

class ReduceAxes;

/// An index that a reduction runs over, from 0 up to its extent.
class ReduceAxis : public Expr {
 public:
  [[nodiscard]] const ir::Expr& extent() const { return extent_; }
  [[nodiscard]] ReduceAxes where(const Expr& condition) const;

 private:
  ReduceAxis(ir::Expr var, ir::Expr extent) : Expr(std::move(var)), extent_(std::move(extent)) {}
  friend ReduceAxis reduce_axis(const Expr& extent, const std::string& name);
  ir::Expr extent_;
};

/// The extent may depend on the indices of the compute, and on earlier axes.
ReduceAxis reduce_axis(const Expr& extent, const std::string& name = "k");

/// One axis, or several in braces.
class ReduceAxes : public std::vector<ReduceAxis> {
 public:
  using std::vector<ReduceAxis>::vector;
  // NOLINTNEXTLINE(google-explicit-constructor)
  ReduceAxes(const ReduceAxis& axis) : std::vector<ReduceAxis>{axis} {}

  /// Only the points at which `condition` holds. A term at any other is not read, and adds nothing.
  [[nodiscard]] ReduceAxes where(const Expr& condition) const;
  [[nodiscard]] const ir::Expr& mask() const { return mask_; }

 private:
  ir::Expr mask_ = ir::boolean(true);
};

Expr sum(const Expr& x, const ReduceAxes& axes);
Expr prod(const Expr& x, const ReduceAxes& axes);
Expr reduce_max(const Expr& x, const ReduceAxes& axes);
Expr reduce_min(const Expr& x, const ReduceAxes& axes);
Expr reduce_fmax(const Expr& x, const ReduceAxes& axes);
Expr reduce_fmin(const Expr& x, const ReduceAxes& axes);
/// The lowest position of the extreme, or of a NaN, as i64; row-major over several axes, and 0 if they are
/// empty.
Expr argmax(const Expr& x, const ReduceAxes& axes);
Expr argmin(const Expr& x, const ReduceAxes& axes);

}  // namespace lanewise
