#include "ir/visit.h"

#include <algorithm>
#include <array>
#include <concepts>
#include <memory_resource>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/large_stack.h"

namespace lanewise::ir {
namespace {

using Visit = std::function<void(const Expr&)>;

/// The nodes that one walk has met. Walks are so frequent that a heap allocation for each node would
/// dominate.
class Seen {
 public:
  bool add(const Expr& e) { return nodes_.insert(e).second; }

 private:
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_set<Expr> nodes_{&arena_};
};

template <class Enter>
void descend(const Expr& e, Seen& seen, const Enter& enter, const Visit& visit) {
  if (!enter(e) || !seen.add(e)) return;
  for (const Expr& arg : e->args) descend(arg, seen, enter, visit);
  visit(e);
}

template <class Enter>
void walk(const Expr& e, Seen& seen, const Enter& enter, const Visit& visit) {
  with_large_stack([&] { descend(e, seen, enter, visit); });
}

template <class Enter>
void walk(const Stmt& s, Seen& seen, const Enter& enter, const Visit& visit) {
  for_each_stmt(s, [&](const Stmt& inner) {
    for (const Expr& operand : operands_of(inner)) walk(operand, seen, enter, visit);
  });
}

template <class Enter>
void walk(const Exprs& list, Seen& seen, const Enter& enter, const Visit& visit) {
  for (const Expr& e : list) walk(e, seen, enter, visit);
}

template <class Root>
Exprs collect_loads(const Root& root) {
  Exprs loads;
  Seen seen;
  walk(
      root, seen, [](const Expr& e) { return e->reads_memory; },
      [&](const Expr& e) {
        if (e->op == Op::Load) loads.push_back(e);
      });
  return loads;
}

template <class Statement, class... Kinds>
constexpr bool is_one_of = (std::is_same_v<std::remove_const_t<Statement>, Kinds> || ...);

/// Calls `handle` on each expression that `statement` evaluates. Every kind and every field is named here, so
/// that a new one does not compile until it is handled.
template <class Statement, class Handle>
void for_each_operand(Statement& statement, const Handle& handle) {
  const Overloaded handle_field = {
      [&](std::convertible_to<Expr> auto& e) { handle(e); },
      [&](std::ranges::range auto& list) { std::ranges::for_each(list, handle); }};
  const auto each = [&](auto&... fields) { (handle_field(fields), ...); };
  if constexpr (is_one_of<Statement, For>) {
    auto& [var, extent, body, kind, axis, buffers, trips_in_body, first] = statement;
    each(extent, first);
  } else if constexpr (is_one_of<Statement, If>) {
    auto& [condition, then, otherwise] = statement;
    each(condition);
  } else if constexpr (is_one_of<Statement, Let>) {
    auto& [var, value] = statement;
    each(value);
  } else if constexpr (is_one_of<Statement, Store, AsyncCopy>) {
    auto& [buffer, indices, value, predicate] = statement;
    each(indices, value, predicate);
  } else if constexpr (is_one_of<Statement, Atomic>) {
    auto& [buffer, indices, value, predicate, op, var] = statement;
    each(indices, value, predicate);
  } else if constexpr (is_one_of<Statement, Shuffle>) {
    auto& [var, value, mode, operand] = statement;
    each(value, operand);
  } else if constexpr (is_one_of<Statement, Print>) {
    auto& [text, values] = statement;
    each(values);
  } else if constexpr (is_one_of<Statement, MatrixMultiply>) {
    auto& [instruction, accumulator, a, b, a_transposed, b_transposed, starts_from_zero] = statement;
    each(accumulator, a, b);
  } else if constexpr (is_one_of<Statement, WgmmaSync>) {
    auto& [step, pending, registers] = statement;
    each(registers);
  } else if constexpr (is_one_of<Statement, Ldmatrix>) {
    auto& [registers, row, transposed] = statement;
    each(registers, row);
  } else if constexpr (is_one_of<Statement, Mbarrier>) {
    auto& [action, place, value, whole_cluster, follows_reads] = statement;
    each(value, place);
  } else if constexpr (is_one_of<Statement, TmaCopy>) {
    auto& [tile, tensor, origin, shape, strides, box, is_store, mbarrier, issuer] = statement;
    each(tile, tensor, origin, shape, strides);
    if (mbarrier.defined()) each(mbarrier);
  } else if constexpr (is_one_of<Statement, TmaStoreWait>) {
    auto& [tile] = statement;
    each(tile);
  } else if constexpr (is_one_of<Statement, Copy>) {
    auto& [coordinates, element] = statement;
    for_each_operand(element, handle);
  } else if constexpr (is_one_of<Statement, Mma>) {
    auto& [m, n, k, accumulator, a, b, scope, mask, starts_from_zero, may_round] = statement;
    each(accumulator, a, b, mask);
  } else if constexpr (is_one_of<Statement, AllReduce>) {
    auto& [reducer, registers, axes, lane_bits, prefixes] = statement;
    each(registers, prefixes);
  } else {
    static_assert(is_one_of<Statement, Block, Produce, TileLoop, Barrier, AsyncCommit, AsyncWait,
                            ScheduleFence, SetMaxRegisters>,
                  "list the operands of this statement");
  }
}

class Substituter {
 public:
  explicit Substituter(const Substitution& replacements) : replacements_(replacements) {
    for (const auto& [from, to] : replacements)
      filter_ |= from->var_filter != 0 ? from->var_filter : everything;
  }

  Expr operator()(const Expr& e) {
    if (filter_ != everything && (e->var_filter & filter_) == 0) return e;
    if (const auto found = replacements_.find(e); found != replacements_.end()) return found->second;
    if (e->args.empty()) return e;
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Exprs args = e->args;
    for (Expr& arg : args) arg = (*this)(arg);
    return done_[e] = with_args(e, std::move(args));
  }

 private:
  static constexpr uint64_t everything = ~uint64_t{0};
  const Substitution& replacements_;
  Substitution done_;
  uint64_t filter_ = 0;
};

Stmt map_all_operands(const Stmt& s, const std::function<Expr(const Expr&)>& change) {
  return rewrite_stmts(s, [&](const Stmt& inner) { return map_operands(inner, change); });
}

int64_t evaluate(const Expr& e, const std::function<int64_t(const Expr&)>& value_of,
                 std::unordered_map<const ExprNode*, int64_t>& known) {
  if (e->op == Op::Const) return e->value.integer;
  if (e->op == Op::Var) return value_of(e);
  // Shallow graphs are cheaper to walk as trees.
  const bool remember = e->depth > 4;
  if (const auto found = remember ? known.find(e.get()) : known.end(); found != known.end())
    return found->second;
  const auto operand = [&](size_t n) { return evaluate(e->args[n], value_of, known); };
  auto result = static_cast<uint64_t>(e->value.integer);
  if (e->op == Op::Affine) {
    for (size_t n = 0; n < e->args.size(); ++n)
      result += static_cast<uint64_t>(e->coefficients[n]) * operand(n);
  } else if (e->op == Op::Table) {
    result = operand(1 + operand(0));
  } else {
    invariant(is_lanewise(e->op) && !is_float(e->args.back()->dtype()), "evaluating what is not an index");
    std::array<Scalar, 3> values;
    for (size_t n = 0; n < e->args.size(); ++n) values[n].integer = operand(n);
    result =
        apply(e->op, e->dtype(), e->args.back()->dtype(), std::span(values).first(e->args.size())).integer;
  }
  if (remember) known[e.get()] = static_cast<int64_t>(result);
  return static_cast<int64_t>(result);
}

}  // namespace

void for_each_node(const Expr& e, const Visit& visit) {
  Seen seen;
  walk(e, seen, [](const Expr&) { return true; }, visit);
}

void for_each_node(const Stmt& s, const Visit& visit) {
  Seen seen;
  walk(s, seen, [](const Expr&) { return true; }, visit);
}

void for_each_node(const Exprs& list, const Visit& visit) {
  Seen seen;
  walk(list, seen, [](const Expr&) { return true; }, visit);
}

bool has_node(const Expr& e, const std::function<bool(const Expr&)>& is_wanted) {
  bool found = false;
  Seen seen;
  walk(
      e, seen, [&](const Expr&) { return !found; },
      [&](const Expr& node) { found = found || is_wanted(node); });
  return found;
}

void for_each_stmt(const Stmt& s, const std::function<void(const Stmt&)>& visit) {
  visit(s);
  for (const Stmt& child : children_of(s)) for_each_stmt(child, visit);
}

Exprs operands_of(const Stmt& s) {
  Exprs operands;
  match(s, [&](const auto& statement) {
    for_each_operand(statement, [&](const Expr& e) { operands.push_back(e); });
  });
  return operands;
}

Stmts children_of(const Stmt& s) {
  return match(
      s, [](const Block& list) { return list.body; }, [](const For& loop) { return Stmts{loop.body}; },
      [](const If& choice) { return Stmts{choice.then, choice.otherwise}; },
      [](const Produce& produce) { return Stmts{produce.body}; },
      [](const TileLoop& loop) { return Stmts{loop.body}; }, [](const auto&) { return Stmts{}; });
}

Buffer written_by(const Stmt& s) {
  return match(
      s, [](const Store& store) { return store.buffer; }, [](const AsyncCopy& copy) { return copy.buffer; },
      [](const Atomic& atomic) { return atomic.buffer; },
      [](const Copy& copy) { return copy.element.buffer; },
      [](const Mma& mma) { return mma.accumulator->buffer; },
      [](const MatrixMultiply& multiply) { return multiply.accumulator[0]->buffer; },
      [](const Ldmatrix& transfer) { return transfer.registers[0]->buffer; },
      [](const TmaCopy& copy) { return (copy.is_store ? copy.tensor : copy.tile)->buffer; },
      [](const auto&) { return Buffer{}; });
}

bool writes_to(const Stmt& s, const Buffer& buffer) {
  bool found = false;
  for_each_stmt(s, [&](const Stmt& inner) { found |= written_by(inner) == buffer; });
  return found;
}

Exprs loads_in(const Expr& e) { return collect_loads(e); }

Exprs loads_in(const Stmt& s) { return collect_loads(s); }

Exprs loads_in(const Exprs& list) { return collect_loads(list); }

Exprs free_variables(const Expr& e) {
  Exprs vars;
  ExprSet bound;
  for_each_node(e, [&](const Expr& node) {
    if (node->op == Op::Var) vars.push_back(node);
    if (node->op != Op::Reduce) return;
    for (const Expr& axis : reduction_of(node).axes) bound.insert(axis);
  });
  std::erase_if(vars, [&](const Expr& var) { return bound.contains(var); });
  return vars;
}

bool uses(const Expr& e, const Expr& var) { return uses_any(e, {&var, 1}); }

bool uses_any(const Expr& e, std::span<const Expr> vars) {
  uint64_t filter = 0;
  for (const Expr& var : vars) filter |= var->var_filter;
  bool found = false;
  Seen seen;
  walk(
      e, seen, [&](const Expr& node) { return !found && (node->var_filter & filter) != 0; },
      [&](const Expr& node) {
        found = found || (node->op == Op::Var && std::ranges::count(vars, node) > 0);
      });
  return found;
}

std::vector<Buffer> buffers_in(const Stmt& s) {
  std::vector<Buffer> buffers;
  std::unordered_set<Buffer> listed = {nullptr};
  const auto note = [&](const Buffer& buffer) {
    if (listed.insert(buffer).second) buffers.push_back(buffer);
  };
  Seen seen;
  for_each_stmt(s, [&](const Stmt& inner) {
    for (const Expr& operand : operands_of(inner)) {
      walk(
          operand, seen, [](const Expr& e) { return e->reads_memory; },
          [&](const Expr& e) { note(e->buffer); });
    }
    note(written_by(inner));
  });
  return buffers;
}

Expr Rewriter::operator()(const Expr& e) {
  if (const auto found = done_.find(e); found != done_.end()) return found->second;
  Exprs args = e->args;
  for (Expr& arg : args) arg = (*this)(arg);
  const Expr rebuilt = with_args(e, std::move(args));
  // A node that simplified to a part of itself has been through the rule already.
  const bool is_new = rebuilt->op == e->op && rebuilt->buffer == e->buffer;
  Expr result = is_new ? rule_(rebuilt) : rebuilt;
  return done_[e] = std::move(result);
}

Stmt Rewriter::operator()(const Stmt& s) {
  return map_all_operands(s, [this](const Expr& e) { return (*this)(e); });
}

Expr substitute(const Expr& e, const Substitution& replacements) {
  return with_large_stack([&] { return Substituter(replacements)(e); });
}

Exprs substitute(std::span<const Expr> list, const Substitution& replacements) {
  Substituter replace(replacements);
  Exprs result;
  for (const Expr& e : list) result.push_back(with_large_stack([&] { return replace(e); }));
  return result;
}

Stmt substitute(const Stmt& s, const Substitution& replacements) {
  Substituter replace(replacements);
  return map_all_operands(s, std::ref(replace));
}

Substitution zip(std::span<const Expr> from, std::span<const Expr> to) {
  invariant(from.size() == to.size(), "lists of different lengths");
  Substitution pairs;
  for (size_t n = 0; n < from.size(); ++n) pairs[from[n]] = to[n];
  return pairs;
}

Stmt map_operands(const Stmt& s, const std::function<Expr(const Expr&)>& change) {
  if (as<Block>(s) != nullptr) return s;
  return match(s, [&]<class Kind>(Kind statement) {
    bool changed = false;
    for_each_operand(statement, [&](Expr& e) {
      const Expr before = std::exchange(e, change(e));
      changed |= e != before;
    });
    if constexpr (std::is_same_v<Kind, If>)
      return branch(statement.condition, statement.then, statement.otherwise);
    if constexpr (requires { statement.predicate; }) {
      if (is_false(statement.predicate)) {
        const Expr var = defined_by(s);
        return var.defined() ? make(Let{var, zero(var->type)}) : block({});
      }
    }
    if constexpr (std::is_same_v<Kind, AsyncCopy>) {
      if (statement.source->op != Op::Load) {
        return make(Store{statement.buffer, statement.indices, statement.source, statement.predicate});
      }
    }
    return changed ? make(std::move(statement)) : s;
  });
}

Stmt map_children(const Stmt& s, const std::function<Stmt(const Stmt&)>& change) {
  const Stmts before = children_of(s);
  Stmts after = before;
  for (Stmt& child : after) child = change(child);
  if (after == before) return s;
  return match(
      s, [&](const Block&) { return block(after); },
      [&](const If& choice) { return branch(choice.condition, after[0], after[1]); },
      [&](For loop) {
        loop.body = after[0];
        return is_empty(loop.body) ? loop.body : make(std::move(loop));
      },
      [&](const Produce& produce) { return make(Produce{produce.buffers, after[0], produce.overlaps}); },
      [&](const TileLoop& loop) { return make(TileLoop{loop.parallel, loop.reduced, after[0], loop.scope}); },
      [&](const auto&) { return s; });
}

Stmt rewrite_stmts(const Stmt& s, const std::function<Stmt(const Stmt&)>& rule) {
  return rule(map_children(s, [&](const Stmt& child) { return rewrite_stmts(child, rule); }));
}

Stmt rewrite_accesses(const Stmt& s, const std::function<Access(Access, bool)>& change) {
  Rewriter reads([&](const Expr& e) {
    if (e->op != Op::Load) return e;
    Access access = change({e->buffer, {e->indices().begin(), e->indices().end()}, e->predicate()}, false);
    return load(access.buffer, std::move(access.indices), access.predicate, e->type.lanes);
  });
  const auto move_write = [&](auto& write) {
    Access access = change({write.buffer, write.indices, write.predicate}, true);
    write.buffer = access.buffer;
    write.indices = std::move(access.indices);
    write.predicate = access.predicate;
  };
  return rewrite_stmts(s, [&](const Stmt& original) {
    const Stmt inner = map_operands(original, [&](const Expr& e) { return reads(e); });
    if (!written_by(inner)) return inner;
    return match(inner, [&]<class Kind>(Kind statement) {
      if constexpr (requires { statement.buffer; }) move_write(statement);
      if constexpr (std::is_same_v<Kind, Copy>) move_write(statement.element);
      return make(std::move(statement));
    });
  });
}

int64_t evaluate(const Expr& e, const std::function<int64_t(const Expr& var)>& value_of) {
  std::unordered_map<const ExprNode*, int64_t> known;
  return evaluate(e, value_of, known);
}

}  // namespace lanewise::ir
