#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/program.h"
#include "ir/visit.h"
#include "targets/runtime/array_view.h"

// The run-time sizes that a kernel is tuned at.
namespace lanewise::targets {

/// Throws CallError unless each name is that of one of the signature's sizes.
void require_size_names(const ir::Signature& signature, const std::map<std::string, int64_t>& sizes);

/// Evaluates expressions of the sizes.
class AtSizes {
 public:
  AtSizes(const ir::Signature& signature, const std::vector<int64_t>& values)
      : values_(ir::zip(signature.sizes, ir::Exprs(values.begin(), values.end()))) {}

  /// Open if it depends on more than the sizes.
  [[nodiscard]] std::optional<int64_t> of(const ir::Expr& e) const {
    return ir::as_integer(ir::substitute(e, values_));
  }
  [[nodiscard]] Extents of(const ir::Exprs& shape) const {
    Extents extents;
    for (const ir::Expr& extent : shape) extents.push_back(of(extent).value_or(1));
    return extents;
  }
  [[nodiscard]] double points(const ir::Exprs& shape) const {
    double product = 1;
    for (const int64_t extent : of(shape)) product *= static_cast<double>(extent);
    return product;
  }

 private:
  ir::Substitution values_;
};

}  // namespace lanewise::targets
