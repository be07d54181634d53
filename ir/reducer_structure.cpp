#include "ir/reducer_structure.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ir/visit.h"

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
  const Exprs own = {reducer.left[element], reducer.right[element]};
  const auto reads_it = [&](const Expr& other) { return &other != &combined && uses_any(other, own); };
  return combined->op == Op::Add && std::ranges::none_of(reducer.combined, reads_it) &&
         reducer.identity[element] == zero(combined->type) &&
         std::ranges::is_permutation(combined->args, own);
}

bool is_sum(const Reducer& reducer) { return reducer.combined.size() == 1 && sums_element(reducer, 0); }

bool is_symmetric(const Reducer& reducer) {
  constexpr std::array symmetric = {Op::Add, Op::Mul, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor};
  for (size_t n = 0; n < reducer.combined.size(); ++n) {
    if (std::ranges::count(symmetric, reducer.combined[n]->op) == 0 ||
        !std::ranges::is_permutation(reducer.combined[n]->args, Exprs{reducer.left[n], reducer.right[n]}))
      return false;
  }
  return true;
}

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
