#include "codegen/analysis/queries.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

bool is_broadcast(const Expr& e) {
  return e->op == Op::Pack && std::ranges::count(e->args, e->args[0]) == std::ssize(e->args);
}

bool can_evaluate(const Expr& e) {
  const auto is_data = [](const Expr& part) { return is_float(part->dtype()) || part->type.lanes != 1; };
  return !e->reads_memory && !has_node(e, is_data);
}

std::optional<LinearComparison> linear_comparison(const Expr& condition, const Expr& var) {
  if (condition->op != Op::Lt || !is_index(condition->args[0])) return std::nullopt;
  const Expr difference = condition->args[0] - condition->args[1];
  const int64_t coefficient = Affine(difference).coefficient_of(var);
  const Expr rest = difference - var * coefficient;
  return coefficient == 0 || uses(rest, var) ? std::nullopt
                                             : std::optional(LinearComparison{coefficient, rest});
}

ExprSet register_indices(const Stmt& body) {
  ExprSet vars;
  rewrite_accesses(body, [&](Access access, bool /*is_write*/) {
    for (const Expr& index : access.buffer->space == local ? access.indices : Exprs{}) {
      for (const Expr& var : free_variables(index)) vars.insert(var);
    }
    return access;
  });
  return vars;
}

Exprs own_loads(const Stmt& s) {
  Exprs loads;
  for (const Expr& operand : operands_of(s)) {
    if (operand->reads_memory) std::ranges::move(loads_in(operand), std::back_inserter(loads));
  }
  return loads;
}

bool uses_f64(const Stmt& s) {
  bool found = false;
  for_each_node(s, [&](const Expr& e) { found |= e->dtype() == f64; });
  return found;
}

std::unordered_map<Buffer, int> widest_register_accesses(const Stmt& body) {
  std::unordered_map<Buffer, int> widest;
  const auto note = [&](const Buffer& buffer, int lanes) {
    if (buffer->space == local) widest[buffer] = std::max(widest[buffer], lanes);
  };
  for (const Expr& read : loads_in(body)) note(read->buffer, read->type.lanes);
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* store = as<Store>(s)) note(store->buffer, store->value->type.lanes);
  });
  return widest;
}

}  // namespace lanewise::codegen
