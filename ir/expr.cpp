#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <numeric>
#include <tuple>

#include "ir/affine.h"
#include "ir/approximate.h"
#include "ir/buffer.h"
#include "ir/fused_product.h"
#include "ir/intern.h"
#include "ir/reducer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

bool is_constant(const Expr& e) { return e->op == Op::Const; }

bool equals_number(const Expr& e, double value) { return is_constant(e) && e == constant(e->dtype(), value); }

Expr lanewise_node(Op op, Type type, Exprs args) {
  if (!std::ranges::all_of(args, is_constant)) return intern(op, type, std::move(args));
  std::array<Scalar, 3> values;
  std::ranges::transform(args, values.begin(), [](const Expr& arg) { return arg->value; });
  return constant(type.dtype,
                  apply(op, type.dtype, args.back()->dtype(), std::span(values).first(args.size())));
}

Expr fresh_variable(std::string name, Type type, Interval range, Expr extent, bool is_step = false) {
  static std::atomic<uint64_t> serial;
  return intern(
      {.op = Op::Var,
       .type = type,
       .var = std::make_shared<VarInfo>(VarInfo{std::move(name), serial++, std::move(extent), is_step}),
       .range = range});
}

/// True if both compare indices, and `a` holds only where `b` does.
bool implies(const Expr& a, const Expr& b) {
  if (a == b) return true;
  if (a->op != Op::Lt || b->op != Op::Lt || a->var_filter != b->var_filter) return false;
  if (!is_index(a->args[0]) || !is_index(b->args[0])) return false;
  const Expr slack = Affine(b->args[0]).add(b->args[1], -1).add(a->args[0], -1).add(a->args[1]).expr();
  // Filters can be equal by chance, and the code that is generated must not depend on that.
  return slack->range.high <= 0 &&
         (slack->op == Op::Const || std::ranges::is_permutation(free_variables(a), free_variables(b)));
}

/// Sorted and free of repeats, so that equal predicates are the same node.
Expr conjunction(const Expr& a, const Expr& b) {
  constexpr int deepest_sorted = 48;
  if (std::max(a->depth, b->depth) > deepest_sorted) return intern(Op::And, a->type, {a, b});
  Exprs parts = conjuncts(a);
  for (const Expr& next : conjuncts(b)) {
    if (std::ranges::any_of(parts, [&](const Expr& part) { return implies(part, next); })) continue;
    std::erase_if(parts, [&](const Expr& part) { return implies(next, part); });
    parts.push_back(next);
  }
  std::ranges::sort(parts, precedes);
  return std::accumulate(parts.begin() + 1, parts.end(), parts[0],
                         [](const Expr& x, const Expr& y) { return intern(Op::And, x->type, {x, y}); });
}

Expr logical(Op op, const Expr& a, const Expr& b) {
  const Expr neutral = boolean(op == Op::And);
  if (a == neutral || a == b) return b;
  if (b == neutral) return a;
  if (is_constant(a) || is_constant(b)) return boolean(op == Op::Or);
  return op == Op::And ? conjunction(a, b) : intern(op, a->type, {a, b});
}

/// Integer data as an index, looking through every operation that cannot have wrapped.
Expr data_as_index(const Expr& data, Substitution& done) {
  if (is_index(data)) return data;
  if (const auto found = done.find(data); found != done.end()) return found->second;
  const auto operand = [&](size_t n) { return data_as_index(data->args[n], done); };
  const auto small = [](const Expr& index) {
    return index->range.within(-(int64_t{1} << 50), int64_t{1} << 50);
  };
  const DType type = data->dtype();
  Expr index;
  bool may_wrap = true;
  if (type == u64 || !is_integer(type)) {
    // stays opaque
  } else if (data->op == Op::Cast && is_integer(data->args[0]->dtype())) {
    index = operand(0);
    may_wrap = type != i64;
  } else if (data->op == Op::Cast && data->args[0]->dtype() == bool_) {
    index = select(data->args[0], 1, 0);
  } else if (data->op == Op::Select) {
    index = select(data->args[0], operand(1), operand(2));
    may_wrap = false;
  } else if (data->op == Op::Min || data->op == Op::Max || data->op == Op::Mod || data->op == Op::And) {
    if (std::ranges::none_of(std::array{operand(0), operand(1)},
                             [&](const Expr& side) { return is_constant(side) && !small(side); })) {
      index = binary(data->op, operand(0), operand(1));
    }
    may_wrap = false;
  } else if (data->op >= Op::Add && data->op <= Op::Div && small(operand(0)) && small(operand(1))) {
    if (data->op != Op::Mul || (operand(0)->range * operand(1)->range).bounded()) {
      index = binary(data->op, operand(0), operand(1));
    }
  }
  const Interval limits = range_of(type);
  if (!index.defined() || (may_wrap && !index->range.within(limits.low, limits.high))) {
    index = lanewise_node(Op::Cast, {DType::index}, {data});
  }
  return done[data] = index;
}

}  // namespace

Expr::Expr(int64_t index) : Expr(constant(DType::index, Scalar{.integer = index})) {}

Expr constant(DType type, Scalar value) { return intern({.op = Op::Const, .type = {type}, .value = value}); }

Expr constant(DType type, double value) { return constant(type, convert({.real = value}, f64, type)); }

Expr boolean(bool value) { return constant(bool_, Scalar{.integer = value ? 1 : 0}); }

Expr zero(Type type) { return broadcast(constant(type.dtype, Scalar{}), type.lanes); }

Expr variable(std::string name, Type type) { return fresh_variable(std::move(name), type, {}, {}); }

Expr index_variable(std::string name, Interval range, Expr extent) {
  return fresh_variable(std::move(name), {DType::index}, range, std::move(extent));
}

Expr loop_variable(std::string name, const Expr& extent) {
  return index_variable(std::move(name), {0, std::max<int64_t>(extent->range.high, 1) - 1}, extent);
}

Expr step_variable(std::string name, const Expr& extent) {
  return fresh_variable(std::move(name), {DType::index}, loop_variable("", extent)->range, extent, true);
}

Expr unary(Op op, const Expr& a) {
  invariant(is_unary(op) && !is_storage_float(a->dtype()), "a unary operation on the wrong type");
  if (is_index(a)) return op == Op::Neg ? 0 - a : op == Op::Not ? -1 - a : maximum(a, 0 - a);
  if (op == Op::Not && a->op == Op::Not) return a->args[0];
  if (op == Op::Not && is_comparison(a->op) && is_index(a->args[0])) {
    const Expr &left = a->args[0], &right = a->args[1];
    return a->op == Op::Lt ? le(right, left) : binary(a->op == Op::Eq ? Op::Ne : Op::Eq, left, right);
  }
  return lanewise_node(op, a->type, {a});
}

Expr binary(Op op, const Expr& a, const Expr& b) {
  invariant(is_binary(op) && a->type == b->type && !is_storage_float(a->dtype()),
            "a binary operation on the wrong types");
  const Type type = is_comparison(op) ? Type{bool_, a->type.lanes} : a->type;
  if (is_constant(a) && is_constant(b)) return lanewise_node(op, type, {a, b});
  if (is_index(a)) return index_binary(op, a, b);
  if (a->type == Type{bool_} && (op == Op::And || op == Op::Or)) return logical(op, a, b);
  if (op == Op::Mul && equals_number(a, 1)) return b;
  if ((op == Op::Mul || op == Op::Div) && equals_number(b, 1)) return a;
  // Not for floats: -0 + 0 is 0.
  if (op == Op::Add && is_integer(type.dtype) && (equals_number(a, 0) || equals_number(b, 0))) {
    return is_constant(a) ? b : a;
  }
  return intern(op, type, {a, b});
}

Expr cast(DType type, const Expr& a) {
  const DType from = a->dtype();
  if (from == type) return a;
  if ((is_storage_float(from) && type != f32) || (is_storage_float(type) && from != f32)) {
    return cast(type, cast(f32, a));
  }
  if (type == DType::index) {
    Substitution done;
    return data_as_index(a, done);
  }
  const bool undoes_widening = a->op == Op::Cast && is_storage_float(type) && a->args[0]->dtype() == type;
  return undoes_widening ? a->args[0] : lanewise_node(Op::Cast, {type, a->type.lanes}, {a});
}

Expr bitcast(DType type, const Expr& a) {
  invariant(!is_index(a) && size_of(type) == size_of(a->dtype()),
            "a bitcast between types of different sizes");
  if (a->op == Op::Bitcast) return bitcast(type, a->args[0]);
  return a->dtype() == type ? a : lanewise_node(Op::Bitcast, {type, a->type.lanes}, {a});
}

Expr fma(const Expr& a, const Expr& b, const Expr& c) {
  invariant(a->type == b->type && a->type == c->type && (a->dtype() == f32 || a->dtype() == f64),
            "fma on the wrong types");
  return lanewise_node(Op::Fma, a->type, {a, b, c});
}

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  invariant(a->type == b->type && condition->type == Type{bool_, a->type.lanes}, "select on the wrong types");
  if (is_true(condition) || a == b) return a;
  if (is_false(condition)) return b;
  if (a->type.lanes == 1 && equals_number(b, 0)) {
    // A load that is predicated on the condition gives the zero by itself.
    const Expr& source = a->op == Op::Cast ? a->args[0] : a;
    if (source->op == Op::Load && (source->predicate() && condition) == source->predicate()) return a;
  }
  return intern(Op::Select, a->type, {condition, a, b});
}

Expr load(const Buffer& buffer, Exprs indices, const Expr& predicate, int lanes) {
  invariant(indices.size() == buffer->shape.size() && std::ranges::all_of(indices, is_index),
            "a load with the wrong indices");
  const Type type = {buffer->dtype, lanes};
  if (is_false(predicate)) return zero(type);
  indices.push_back(predicate);
  return intern({.op = Op::Load, .type = type, .args = std::move(indices), .buffer = buffer});
}

Expr pack(Exprs lanes) {
  const Expr first = lanes[0];
  const int count = static_cast<int>(lanes.size());
  if (count == 1) return first;
  bool repacks = first->op == Op::Extract && first->args[0]->type.lanes == count;
  for (int n = 0; n < count; ++n) {
    invariant(lanes[n]->type == Type{first->dtype()}, "a pack of mixed types");
    repacks = repacks && lanes[n]->op == Op::Extract && lanes[n]->args == first->args &&
              lanes[n]->value.integer == n;
  }
  return repacks ? first->args[0] : intern(Op::Pack, {first->dtype(), count}, std::move(lanes));
}

Expr broadcast(const Expr& scalar, int lanes) { return pack(Exprs(lanes, scalar)); }

Expr extract(const Expr& vector, int lane) {
  invariant(lane >= 0 && lane < vector->type.lanes, "a lane outside its vector");
  if (vector->type.lanes == 1) return vector;
  if (vector->op == Op::Pack) return vector->args[lane];
  return intern({.op = Op::Extract, .type = {vector->dtype()}, .args = {vector}, .value = {.integer = lane}});
}

Expr table(const Expr& selector, Exprs entries) {
  if (entries.size() == 1) return entries[0];
  // Code for a trip that a loop does not have may select past the end. It never runs.
  if (const auto chosen = as_integer(selector))
    return entries[std::clamp<int64_t>(*chosen, 0, std::ssize(entries) - 1)];
  const Expr first = entries[0];
  for (Expr& entry : entries) entry = entry - first;
  const auto step = as_integer(entries[1]);
  bool is_progression = step.has_value();
  for (int64_t n = 0; n < std::ssize(entries) && is_progression; ++n)
    is_progression = as_integer(entries[n]) == n * *step;
  if (is_progression) return first + selector * *step;
  entries.insert(entries.begin(), selector);
  return first + intern(Op::Table, {DType::index}, std::move(entries));
}

Expr print(const Expr& value, const Expr& condition, std::string text, const Exprs& shown) {
  if (is_false(condition)) return value;
  Exprs args = {value, condition};
  args.insert(args.end(), shown.begin(), shown.end());
  return intern({.op = Op::Print, .type = value->type, .args = std::move(args), .text = std::move(text)});
}

Expr with_args(const Expr& e, Exprs args) {
  if (args == e->args) return e;
  if (is_fused_product(e)) return fused_product(args[0], args[1]);
  if (is_approximate(e)) return approximate(e->op, std::move(args));
  if (is_binary(e->op)) return binary(e->op, args[0], args[1]);
  if (is_unary(e->op)) return unary(e->op, args[0]);
  switch (e->op) {
    case Op::Affine: {
      Affine sum;
      sum.constant = e->value.integer;
      for (size_t n = 0; n < args.size(); ++n) sum.add(args[n], e->coefficients[n]);
      return sum.expr();
    }
    case Op::Cast:
      return cast(e->dtype(), args[0]);
    case Op::Bitcast:
      return bitcast(e->dtype(), args[0]);
    case Op::Fma:
      return fma(args[0], args[1], args[2]);
    case Op::Select:
      return select(args[0], args[1], args[2]);
    case Op::Load:
      return load(e->buffer, {args.begin(), args.end() - 1}, args.back(), e->type.lanes);
    case Op::Pack:
      return pack(std::move(args));
    case Op::Extract:
      return extract(args[0], static_cast<int>(e->value.integer));
    case Op::Table:
      return table(args[0], {args.begin() + 1, args.end()});
    case Op::Print:
      return print(args[0], args[1], e->text, {args.begin() + 2, args.end()});
    default:
      return intern(
          {.op = e->op, .type = e->type, .args = std::move(args), .value = e->value, .reducer = e->reducer});
  }
}

Expr product(std::span<const Expr> indices) {
  return std::accumulate(indices.begin(), indices.end(), Expr(1), std::multiplies{});
}

std::optional<int64_t> as_integer(const Expr& e) {
  if (!is_constant(e) || is_float(e->dtype())) return std::nullopt;
  return e->value.integer;
}

bool is_true(const Expr& e) { return is_constant(e) && e->dtype() == bool_ && e->value.integer != 0; }

bool is_false(const Expr& e) { return is_constant(e) && e->dtype() == bool_ && e->value.integer == 0; }

Exprs conjuncts(const Expr& condition) {
  Exprs parts, pending = {condition};
  ExprSet seen;
  while (!pending.empty()) {
    const Expr next = std::move(pending.back());
    pending.pop_back();
    if (is_true(next) || !seen.insert(next).second) continue;
    if (next->op == Op::And) {
      pending.insert(pending.end(), next->args.rbegin(), next->args.rend());
    } else {
      parts.push_back(next);
    }
  }
  return parts;
}

bool precedes(const Expr& a, const Expr& b) {
  if (a == b) return false;
  if (a->op != b->op) return a->op < b->op;
  if (a->op == Op::Var) return a->var->serial < b->var->serial;
  if (a->buffer != b->buffer) return a->buffer->serial < b->buffer->serial;
  if (a->args != b->args) return std::ranges::lexicographical_compare(a->args, b->args, precedes);
  if (a->reducer != b->reducer) return a->reducer->name < b->reducer->name;
  const auto key = [](const Expr& e) {
    return std::tuple(e->dtype(), e->type.lanes, e->value.integer, std::bit_cast<int64_t>(e->value.real),
                      e->coefficients, e->text);
  };
  return key(a) < key(b);
}

}  // namespace lanewise::ir
