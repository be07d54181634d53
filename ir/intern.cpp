#include "ir/intern.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "ir/node_table.h"
#include "ir/support/critical_section.h"

namespace lanewise::ir {
namespace {

constexpr int64_t infinity = Interval::infinity;

Interval quotient_range(Interval a, Interval b) {
  if (b.low < 1) {
    const int64_t most = std::max(-a.low, a.high);
    return {a.low >= 0 && b.low >= 0 ? 0 : -most, most};
  }
  return {a.low == -infinity ? a.low : floor_div(a.low, a.low < 0 ? b.low : b.high),
          a.high == infinity ? a.high : floor_div(a.high, a.high < 0 ? b.high : b.low)};
}

Interval remainder_range(Interval a, Interval b) {
  Interval range = {std::min<int64_t>(b.low + 1, 0), std::max<int64_t>(b.high - 1, 0)};
  if (a.low >= 0) range.high = std::min(range.high, a.high);
  return range;
}

Interval bitwise_range(Op op, Interval a, Interval b) {
  if (op == Op::And && (a.low >= 0 || b.low >= 0)) {
    return {0, std::min(a.low >= 0 ? a.high : infinity, b.low >= 0 ? b.high : infinity)};
  }
  const auto most = static_cast<uint64_t>(std::max({a.high, b.high, -a.low, -b.low}));
  const auto mask = static_cast<int64_t>((uint64_t{1} << std::bit_width(most)) - 1);
  return {a.low >= 0 && b.low >= 0 ? 0 : std::max(-mask - 1, -infinity), mask};
}

/// A u64 may not fit an index, so cast() cannot look through its minimum, mask or remainder as it does for
/// the rest.
Interval data_range(const Expr& data) {
  if (data->dtype() == u64 && (data->op == Op::Min || data->op == Op::And || data->op == Op::Mod)) {
    for (const Expr& bound : std::span(data->args).last(data->op == Op::Mod ? 1 : 2)) {
      if (const auto value = as_integer(bound); value && *value >= 0) {
        return {0, std::max<int64_t>(*value - (data->op == Op::Mod ? 1 : 0), 0)};
      }
    }
  }
  return range_of(data->dtype());
}

void derive_choice(ExprNode& node, std::span<const Expr> choices) {
  node.range = choices[0]->range;
  node.congruence = choices[0]->congruence;
  for (const Expr& choice : choices) {
    node.range = hull(node.range, choice->range);
    node.congruence = hull(node.congruence, choice->congruence);
  }
}

void derive_index_facts(ExprNode& node) {
  const Exprs& args = node.args;
  switch (node.op) {
    case Op::Const:
    case Op::Affine: {
      const int64_t constant = node.value.integer;
      node.range = {std::max(constant, -infinity), std::max(constant, -infinity)};
      node.congruence = {0, constant};
      for (size_t n = 0; n < args.size(); ++n) {
        const int64_t coefficient = node.coefficients[n];
        node.range = node.range + args[n]->range * Interval{coefficient, coefficient};
        node.congruence = node.congruence + args[n]->congruence * Congruence{0, coefficient};
      }
      return;
    }
    case Op::Mul:
      node.range = args[0]->range * args[1]->range;
      node.congruence = args[0]->congruence * args[1]->congruence;
      return;
    case Op::Div:
      node.range = quotient_range(args[0]->range, args[1]->range);
      return;
    case Op::Mod:
      node.range = remainder_range(args[0]->range, args[1]->range);
      return;
    case Op::Min:
    case Op::Max: {
      derive_choice(node, args);
      const Interval a = args[0]->range, b = args[1]->range;
      if (node.op == Op::Min) node.range.high = std::min(a.high, b.high);
      if (node.op == Op::Max) node.range.low = std::max(a.low, b.low);
      return;
    }
    case Op::And:
    case Op::Or:
    case Op::Xor:
      node.range = bitwise_range(node.op, args[0]->range, args[1]->range);
      return;
    case Op::Select:
    case Op::Table:
      derive_choice(node, std::span(args).subspan(1));
      return;
    case Op::Cast:
      node.range = data_range(args[0]);
      return;
    default:
      return;
  }
}

size_t hash_of(const ExprNode& node) {
  size_t hash = static_cast<size_t>(node.op) << 16 | static_cast<size_t>(node.dtype()) << 8 | node.type.lanes;
  const auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; };
  mix(node.value.integer ^ std::bit_cast<int64_t>(node.value.real));
  mix(std::hash<Buffer>{}(node.buffer));
  for (const Expr& arg : node.args) mix(arg->hash);
  for (const int64_t coefficient : node.coefficients) mix(coefficient);
  return hash;
}

bool same(const ExprNode& a, const ExprNode& b) {
  return a.op == b.op && a.type == b.type && a.args == b.args && a.value.integer == b.value.integer &&
         std::bit_cast<int64_t>(a.value.real) == std::bit_cast<int64_t>(b.value.real) &&
         a.coefficients == b.coefficients && a.buffer == b.buffer && a.reducer == b.reducer &&
         a.text == b.text;
}

struct LiveNodes {
  std::mutex mutex;
  NodeTable table;
};

LiveNodes& live_nodes() {
  // Never destroyed: expressions in other static objects may outlive it.
  static auto* nodes = new LiveNodes;
  return *nodes;
}

void release(const ExprNode* node) {
  {
    const CriticalLock lock(live_nodes().mutex);
    live_nodes().table.erase(node);
  }
  // Operands that die with a node wait their turn, since a chain of computes is deeper than a small stack.
  static constinit thread_local std::vector<const ExprNode*>* waiting = nullptr;
  if (waiting != nullptr) return waiting->push_back(node);
  std::vector<const ExprNode*> dead;
  waiting = &dead;
  delete node;
  while (!dead.empty()) {
    node = dead.back();
    dead.pop_back();
    delete node;
  }
  waiting = nullptr;
}

}  // namespace

Interval range_of(DType type) {
  if (is_float(type) || size_of(type) == 8) return {};
  return {lowest(type).integer, highest(type).integer};
}

Expr intern(ExprNode node) {
  if (node.op == Op::Var) {
    node.hash = node.var->serial * 0x9e3779b97f4a7c15;
    node.var_filter = uint64_t{1} << (node.var->serial % 64);
    return Expr(std::make_shared<const ExprNode>(std::move(node)));
  }
  node.hash = hash_of(node);
  auto& [mutex, table] = live_nodes();
  const CriticalLock lock(mutex);
  if (auto existing = table.find(node.hash, [&](const ExprNode& other) { return same(other, node); }))
    return Expr(std::move(existing));
  node.reads_memory = node.op == Op::Load;
  for (const Expr& arg : node.args) {
    node.depth = std::max(node.depth, arg->depth + 1);
    node.var_filter |= arg->var_filter;
    node.reads_memory |= arg->reads_memory;
  }
  if (node.dtype() == DType::index) derive_index_facts(node);
  std::shared_ptr<const ExprNode> fresh(new ExprNode(std::move(node)), release);
  table.insert(fresh);
  return Expr(std::move(fresh));
}

Expr intern(Op op, Type type, Exprs args) {
  return intern({.op = op, .type = type, .args = std::move(args)});
}

}  // namespace lanewise::ir
