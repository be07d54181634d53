#pragma once

#include "dsl/language/reductions.h"
#include "dsl/language/tensor.h"

namespace lanewise {

struct ScatterOptions {
  /// "set", where the last point in row-major order wins; "sum", "max" or "min".
  std::string combine = "set";
  Expr where = true;
};

/// `base`, with `value` combined in at `indices` for each point of `axes` at which the mask holds. The
/// indices are proved in bounds, as those of a read are.
Tensor scatter(const Tensor& base, const Indices& indices, const Expr& value, const ReduceAxes& axes,
               const std::string& name = "scatter", const ScatterOptions& options = {});

}  // namespace lanewise
