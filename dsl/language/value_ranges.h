#pragma once

#include <unordered_map>

#include "ir/expr.h"

// What integer data can be, by its type and by the arithmetic that made it, in earlier computes too.
namespace lanewise::dsl {

class ValueRanges {
 public:
  /// Of an integer or a condition.
  ir::Interval operator()(const ir::Expr& e);
  /// Whether the last operation of `e` can give a result that its type does not hold.
  bool can_wrap(const ir::Expr& e);

 private:
  ir::Interval before_wrapping(const ir::Expr& e);
  ir::Interval of_read(const ir::Expr& read);
  ir::Interval of_reduction(const ir::Expr& e);

  std::unordered_map<ir::Expr, ir::Interval> known_;
  int computes_entered_ = 0;
};

/// All values of an integer type or of bool. The ends of 64-bit types count as unbounded.
ir::Interval values_of(DType type);
bool fits_in(ir::Interval range, DType type);
/// The range of a sum over `axes` of terms that lie in `terms`.
ir::Interval range_of_sum(ir::Interval terms, const ir::Exprs& axes);

/// For a position that argmax or argmin found, or a count of conditions: an expression of sizes that it does
/// not exceed. Such a value is never negative. Undefined for any other.
ir::Expr largest_position(const ir::Expr& e);

}  // namespace lanewise::dsl
