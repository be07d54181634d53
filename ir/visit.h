#pragma once

#include <functional>

#include "ir/stmt.h"

// Walks and rewrites. Each handles a shared expression once, so its time is linear in the graph.
namespace lanewise::ir {

/// Calls `visit` on each distinct node, operands first.
void for_each_node(const Expr& e, const std::function<void(const Expr&)>& visit);
void for_each_node(const Stmt& s, const std::function<void(const Expr&)>& visit);
void for_each_node(const Exprs& list, const std::function<void(const Expr&)>& visit);
bool has_node(const Expr& e, const std::function<bool(const Expr&)>& is_wanted);
inline bool has_reduction(const Expr& e) {
  return has_node(e, [](const Expr& node) { return node->op == Op::Reduce; });
}
/// Calls `visit` on `s` and on every statement in it, in program order.
void for_each_stmt(const Stmt& s, const std::function<void(const Stmt&)>& visit);
/// The expressions that `s` itself evaluates, and the statements directly in it.
Exprs operands_of(const Stmt& s);
Stmts children_of(const Stmt& s);
/// Whether `s` or a statement in it is of that kind.
template <class Kind>
bool contains(const Stmt& s) {
  bool found = false;
  for_each_stmt(s, [&](const Stmt& inner) { found |= as<Kind>(inner) != nullptr; });
  return found;
}
/// The buffer that `s` itself writes, if any.
Buffer written_by(const Stmt& s);
/// Whether `s` or a statement in it writes `buffer`.
bool writes_to(const Stmt& s, const Buffer& buffer);

/// The distinct Loads, in a fixed order.
Exprs loads_in(const Expr& e);
Exprs loads_in(const Stmt& s);
Exprs loads_in(const Exprs& list);
/// The distinct variables, without the axes that a Reduce binds.
Exprs free_variables(const Expr& e);
bool uses(const Expr& e, const Expr& var);
bool uses_any(const Expr& e, std::span<const Expr> vars);
/// The buffers read or written, in order of first use.
std::vector<Buffer> buffers_in(const Stmt& s);

/// Rebuilds graphs from the leaves up. `rule` sees each node with its operands already rewritten, and returns
/// it or its replacement. Results are remembered across calls.
class Rewriter {
 public:
  explicit Rewriter(std::function<Expr(const Expr&)> rule) : rule_(std::move(rule)) {}
  Expr operator()(const Expr& e);
  Stmt operator()(const Stmt& s);

 private:
  std::function<Expr(const Expr&)> rule_;
  Substitution done_;
};

/// Replaces variables, or whole subexpressions, all at once.
Expr substitute(const Expr& e, const Substitution& replacements);
Exprs substitute(std::span<const Expr> list, const Substitution& replacements);
Stmt substitute(const Stmt& s, const Substitution& replacements);
/// Pairs each of `from` with its counterpart in `to`.
Substitution zip(std::span<const Expr> from, std::span<const Expr> to);

/// `s` with its own expressions, or the statements directly in it, passed through `change`.
Stmt map_operands(const Stmt& s, const std::function<Expr(const Expr&)>& change);
Stmt map_children(const Stmt& s, const std::function<Stmt(const Stmt&)>& change);
/// Rewrites every statement, innermost first.
Stmt rewrite_stmts(const Stmt& s, const std::function<Stmt(const Stmt&)>& rule);

struct Access {
  Buffer buffer;
  Exprs indices;
  Expr predicate;
};
/// Passes the place of every read and write through `change`. Its second argument is true for a write.
Stmt rewrite_accesses(const Stmt& s, const std::function<Access(Access, bool)>& change);

/// The value of an index or a condition. Every variable in it must have a value, and it must not load.
int64_t evaluate(const Expr& e, const std::function<int64_t(const Expr& var)>& value_of);

}  // namespace lanewise::ir
