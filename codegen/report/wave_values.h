#pragma once

#include <unordered_map>
#include <vector>

#include "ir/expr.h"

namespace lanewise::codegen::report {

/// A value for each lane, or none if it depends on data.
using LaneValues = std::vector<int64_t>;
using Mask = std::vector<bool>;

/// The integer and boolean expressions of one wave.
class WaveValues {
 public:
  explicit WaveValues(size_t lanes) : lanes_(lanes) {}

  void define(const ir::Expr& var, LaneValues value);
  void define(const ir::Expr& var, int64_t value) { define(var, LaneValues(lanes_, value)); }

  [[nodiscard]] size_t mark() const { return defined_.size(); }
  void forget_since(size_t mark);

  const LaneValues& operator()(const ir::Expr& e);
  /// The lanes of `mask` where `condition` is `wanted`, or may be.
  Mask where(const Mask& mask, const ir::Expr& condition, bool wanted = true);

 private:
  LaneValues compute(const ir::Expr& e);

  size_t lanes_;
  std::unordered_map<ir::Expr, LaneValues> known_;
  ir::Exprs defined_;
};

}  // namespace lanewise::codegen::report
