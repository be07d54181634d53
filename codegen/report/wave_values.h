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
  /// For a variable that may hold data.
  void let(const ir::Expr& var, const ir::Expr& value);
  void define(const ir::Expr& var, int64_t value) { define(var, LaneValues(lanes_, value)); }

  [[nodiscard]] size_t mark() const { return defined_.size(); }
  void forget_since(size_t mark);

  const LaneValues& operator()(const ir::Expr& e);
  struct Offsets {
    LaneValues values;
    bool is_scattered = false;  // data sends the lanes to different places
  };
  /// An index with made-up values for the data in it. Lanes that read the same data get the same, so that a
  /// gathered row is still a row.
  Offsets offsets(const ir::Expr& index);
  /// The lanes of `mask` where `condition` is `wanted`, or may be.
  Mask where(const Mask& mask, const ir::Expr& condition, bool wanted = true);

 private:
  LaneValues compute(const ir::Expr& e);
  /// Equal in the lanes for which `e` is known to be equal.
  std::vector<uint64_t> identities(const ir::Expr& e);

  size_t lanes_;
  std::unordered_map<ir::Expr, LaneValues> known_;
  std::unordered_map<ir::Expr, std::vector<uint64_t>> identities_;
  ir::Substitution data_;  // what each variable that holds data was set to
  ir::Exprs defined_;
};

}  // namespace lanewise::codegen::report
