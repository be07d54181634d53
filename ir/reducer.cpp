#include "ir/reducer.h"

#include <limits>
#include <map>
#include <mutex>

#include "ir/intern.h"
#include "ir/support/critical_section.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

void append(Exprs& list, std::span<const Expr> more) { list.insert(list.end(), more.begin(), more.end()); }

Reducer with_operands(std::string name, const std::vector<DType>& types) {
  Reducer reducer = {.name = std::move(name)};
  for (const DType type : types) {
    reducer.left.push_back(variable("a", {type}));
    reducer.right.push_back(variable("b", {type}));
  }
  return reducer;
}

/// One object for each key, so that equal Reduce nodes are the same node.
ReducerRef unique_reducer(Op op, const std::vector<DType>& types, const std::function<Reducer()>& create) {
  static std::mutex mutex;
  static auto* known = new std::map<std::pair<Op, std::vector<DType>>, ReducerRef>;
  const CriticalLock lock(mutex);
  ReducerRef& reducer = (*known)[{op, types}];
  if (!reducer) reducer = std::make_shared<Reducer>(create());
  return reducer;
}

Expr identity_of(Op op, DType type) {
  switch (op) {
    case Op::Add:
      return constant(type, 0.0);
    case Op::Mul:
      return constant(type, 1.0);
    case Op::Min:
      return constant(type, highest(type));
    case Op::Max:
      return constant(type, lowest(type));
    default:
      return constant(type, std::numeric_limits<double>::quiet_NaN());  // what fmin and fmax ignore
  }
}

}  // namespace

Exprs Reducer::combine(std::span<const Expr> a, std::span<const Expr> b) const {
  Substitution operands = zip(left, a);
  operands.merge(zip(right, b));
  return substitute(combined, operands);
}

ReducerRef simple_reducer(Op op, DType type) {
  return unique_reducer(op, {type}, [&] {
    const std::map<Op, std::string> names = {{Op::Add, "sum"},          {Op::Mul, "prod"},
                                             {Op::Min, "reduce_min"},   {Op::Max, "reduce_max"},
                                             {Op::FMin, "reduce_fmin"}, {Op::FMax, "reduce_fmax"}};
    Reducer reducer = with_operands(names.at(op), {type});
    const Op used = type != bool_ ? op : op == Op::Min ? Op::And : Op::Or;
    reducer.combined = {binary(used, reducer.left[0], reducer.right[0])};
    reducer.identity = {identity_of(op, type)};
    return reducer;
  });
}

ReducerRef position_reducer(Op op, DType value, DType position) {
  return unique_reducer(op, {value, position}, [&] {
    Reducer reducer = with_operands(op == Op::Max ? "argmax" : "argmin", {value, position});
    const Expr &a = reducer.left[0], &b = reducer.right[0];
    Expr better = op == Op::Max ? lt(a, b) : lt(b, a), tied = eq(a, b);
    if (is_float(value)) {
      better = better || (ne(b, b) && eq(a, a));
      tied = tied || (ne(b, b) && ne(a, a));
    }
    const Expr takes_right = better || (tied && lt(reducer.right[1], reducer.left[1]));
    reducer.combined = {select(takes_right, b, a), select(takes_right, reducer.right[1], reducer.left[1])};
    reducer.identity = {identity_of(op, value), constant(position, highest(position))};
    return reducer;
  });
}

ReducerRef joint_reducer(std::span<const ReducerRef> parts) {
  if (parts.size() == 1) return parts[0];
  Reducer joint;
  for (const ReducerRef& part : parts) {
    std::vector<DType> types;
    for (const Expr& operand : part->left) types.push_back(operand->dtype());
    const Reducer own = with_operands("", types);
    joint.name += (joint.name.empty() ? "" : "_and_") + part->name;
    append(joint.left, own.left);
    append(joint.right, own.right);
    append(joint.combined, part->combine(own.left, own.right));
    append(joint.identity, part->identity);
  }
  return std::make_shared<Reducer>(std::move(joint));
}

ReducerRef segmented_reducer(const Reducer& plain) {
  Reducer segmented = with_operands("segmented_" + plain.name, {bool_});
  const Expr starts = segmented.right[0];
  segmented.combined = {segmented.left[0] || starts};
  segmented.identity = {boolean(false)};
  append(segmented.left, plain.left);
  append(segmented.right, plain.right);
  append(segmented.identity, plain.identity);
  for (size_t n = 0; n < plain.combined.size(); ++n)
    segmented.combined.push_back(select(starts, plain.right[n], plain.combined[n]));
  return std::make_shared<Reducer>(std::move(segmented));
}

Expr reduce(const Reduction& reduction, int result) {
  Exprs args = reduction.values;
  append(args, reduction.axes);
  append(args, reduction.extents);
  return intern({.op = Op::Reduce,
                 .type = reduction.values[result]->type,
                 .args = std::move(args),
                 .value = {.integer = result},
                 .reducer = reduction.reducer});
}

Reduction reduction_of(const Expr& reduce_node) {
  const Exprs& args = reduce_node->args;
  const auto axes = args.begin() + std::ssize(reduce_node->reducer->identity);
  const auto extents = axes + (args.end() - axes) / 2;
  return {reduce_node->reducer, {args.begin(), axes}, {axes, extents}, {extents, args.end()}};
}

}  // namespace lanewise::ir
