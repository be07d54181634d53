#include "ir/reducer_structure.h"

#include <algorithm>
#include <vector>

namespace lanewise::ir {
namespace {

/// The reducers of the language for the types of this one.
std::vector<ReducerRef> candidates_for(const Reducer& reducer) {
  const DType type = reducer.left[0]->dtype();
  if (reducer.left.size() > 2 || is_storage_float(type)) return {};
  if (reducer.left.size() == 2) {
    const DType position = reducer.left[1]->dtype();
    if (position != i32 && position != i64) return {};
    return {position_reducer(Op::Max, type, position), position_reducer(Op::Min, type, position)};
  }
  std::vector<Op> operations = {Op::Min, Op::Max};
  if (type != bool_) operations.insert(operations.end(), {Op::Add, Op::Mul});
  if (is_float(type)) operations.insert(operations.end(), {Op::FMin, Op::FMax});
  std::vector<ReducerRef> candidates;
  for (const Op op : operations) candidates.push_back(simple_reducer(op, type));
  return candidates;
}

}  // namespace

bool sums_element(const Reducer& reducer, size_t element) {
  const Expr& combined = reducer.combined[element];
  return combined->op == Op::Add && reducer.identity[element] == zero(combined->type) &&
         std::ranges::is_permutation(combined->args, Exprs{reducer.left[element], reducer.right[element]});
}

bool is_sum(const Reducer& reducer) { return reducer.combined.size() == 1 && sums_element(reducer, 0); }

bool finds_position(const Reducer& reducer) {
  return reducer.combined.size() == 2 && standard_equivalent(reducer) != nullptr;
}

ReducerRef standard_equivalent(const Reducer& reducer) {
  for (const ReducerRef& candidate : candidates_for(reducer)) {
    if (candidate->identity != reducer.identity) continue;
    if (candidate->combine(reducer.left, reducer.right) == reducer.combined ||
        candidate->combine(reducer.right, reducer.left) == reducer.combined) {
      return candidate;
    }
  }
  return nullptr;
}

}  // namespace lanewise::ir
