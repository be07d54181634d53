#include "ir/scopes.h"

#include <fmt/format.h>

#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

/// The variables that `s` defines for its own operands and the statements in it.
Exprs bound_inside(const Stmt& s) {
  return match(
      s, [](const For& loop) { return Exprs{loop.var}; }, [](const Copy& copy) { return copy.coordinates; },
      [](const TileLoop& loop) { return coordinates_of(loop); },
      [](const Mma& mma) { return Exprs{mma.m, mma.n, mma.k}; }, [](const auto&) { return Exprs{}; });
}

class ScopeChecker {
 public:
  ScopeChecker(const Stmt& body, const ExprSet& given) : in_scope_(given) {
    for_each_stmt(body, [&](const Stmt& s) { named_values_.insert(defined_by(s)); });
    check_block(body);
  }

  std::string fault;

 private:
  void note(const std::string& what, const Stmt& s) {
    const std::string text = to_string(s);
    if (fault.empty()) fault = fmt::format("{}\n  at {}", what, text.substr(0, text.find('\n')));
  }

  void add(const Expr& e) {
    if (in_scope_.insert(e).second) in_order_.push_back(e);
  }

  void forget_since(size_t mark) {
    for (; in_order_.size() > mark; in_order_.pop_back()) in_scope_.erase(in_order_.back());
  }

  void check(const Expr& e, const Stmt& s) {
    if (in_scope_.contains(e)) return;
    if (e->op == Op::Var && (named_values_.contains(e) || (is_index(e) && !is_size(e) && !is_step(e))))
      note(fmt::format("{} is used outside its scope", e->var->name), s);
    for (const Expr& arg : e->args) check(arg, s);
    add(e);
  }

  void check(const Stmt& s) {
    const size_t mark = in_order_.size();
    const Exprs inside = bound_inside(s);
    for (const Expr& var : inside) add(var);
    for (const Expr& operand : operands_of(s)) check(operand, s);
    const auto* store = as<Copy>(s) != nullptr ? &as<Copy>(s)->element : as<Store>(s);
    if (store != nullptr && (store->indices.size() != store->buffer->shape.size() ||
                             store->value->dtype() != store->buffer->dtype))
      note("a store does not fit its buffer", s);
    for (const Stmt& child : children_of(s)) check_block(child);
    if (!inside.empty()) forget_since(mark);
    if (const Expr var = defined_by(s); var.defined()) add(var);
  }

  void check_block(const Stmt& body) {
    const size_t mark = in_order_.size();
    for (const Stmt& s : statements(body)) check(s);
    forget_since(mark);
  }

  ExprSet in_scope_;  // variables, and the expressions already checked there
  Exprs in_order_;
  ExprSet named_values_;
};

}  // namespace

std::string find_scope_fault(const Stmt& body, const ExprSet& given) {
  return ScopeChecker(body, given).fault;
}

}  // namespace lanewise::ir
