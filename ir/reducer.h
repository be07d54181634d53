#pragma once

#include <memory>
#include <span>
#include <string>

#include "ir/expr.h"

namespace lanewise::ir {

/// An associative operation on tuples. Except in a scan, it is commutative too.
struct Reducer {
  std::string name;
  Exprs left, right;  // variables
  Exprs combined;     // in terms of `left` and `right`
  Exprs identity;

  [[nodiscard]] Exprs combine(std::span<const Expr> a, std::span<const Expr> b) const;
};
using ReducerRef = std::shared_ptr<const Reducer>;

/// Reduces by Add, Mul, Min, Max, FMin or FMax. Equal arguments give the same object.
ReducerRef simple_reducer(Op op, DType type);
/// Reduces (value, position) pairs to the first largest (Max) or smallest (Min) value. NaN beats any number.
ReducerRef position_reducer(Op op, DType value, DType position);
/// Reduces side by side: its tuple is the concatenation of theirs.
ReducerRef joint_reducer(std::span<const ReducerRef> parts);
/// For a scan that starts afresh wherever a flag is set. The flag goes first in its tuple.
ReducerRef segmented_reducer(const Reducer& plain);

/// The operands of a Reduce node. An extent may use earlier axes.
struct Reduction {
  ReducerRef reducer;
  Exprs values;
  Exprs axes;
  Exprs extents;
};

Expr reduce(const Reduction& reduction, int result);
Reduction reduction_of(const Expr& reduce_node);

}  // namespace lanewise::ir
