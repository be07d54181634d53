#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/buffer.h"
#include "ir/reducer.h"

// What the user wrote, before any schedule.
namespace lanewise::ir {

/// How a tensor is written at places that are not its own indices. It starts as `initial`, a formula of
/// `positions`. That is undefined if every element is written.
struct Scatter {
  Exprs positions;
  Expr initial;
  Expr mask = boolean(true);  // the points that write
  /// Add, Min or Max, by which points that have one place combine their values. If none, no two such points
  /// count.
  std::optional<Op> atomic;
};

/// The computes between `states` and `nexts` run `steps` times. After each time, every state takes the
/// contents of its next.
struct Repetition {
  Expr step, steps;
  std::vector<Buffer> states, nexts;
};

/// Of one tensor, or of a tuple of them.
struct Definition {
  std::vector<std::string> names;
  Exprs axes;
  Exprs values;  // for each tensor: its element, its term in a scan, or what a scatter writes

  // A recurrence or a scan.
  int ordered_axis = -1;
  bool reversed = false;
  std::vector<Buffer> selves;  // a recurrence's names for its earlier results
  ReducerRef scan;

  std::optional<Scatter> scatter;
  Exprs indices;  // where it writes

  Expr state_of;                                 // the step of the Repetition whose state this starts
  std::shared_ptr<const Repetition> repetition;  // whose last state this copies
  Exprs open_steps;                              // that it changes with, outermost first

  std::vector<std::pair<Expr, std::string>> requirements;  // conditions on sizes, and what they protect
  int depth = 0;  // of `values` and of all the computes that they read
};

/// Every expression that it evaluates.
Exprs expressions_of(const Definition& definition);
/// The tensors that must be defined before it.
std::vector<Buffer> sources_of(const Definition& definition);
/// What each element of `tensor` is, in terms of its definition's axes. Undefined for an input, a scan, a
/// scatter or a state.
Expr formula_of(const Buffer& tensor);

}  // namespace lanewise::ir
