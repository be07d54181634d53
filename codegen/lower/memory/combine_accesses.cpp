#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/memory/combine.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A name that is used once, by the next statement, only makes the code longer.
Stmts without_needless_names(const Stmts& code) {
  std::unordered_map<Expr, int> users;
  for (const Stmt& s : code) {
    for_each_node(s, [&](const Expr& e) { users[e] += e->op == Op::Var ? 1 : 0; });
  }
  Stmts result;
  for (const Stmt& s : code) {
    const auto* store = as<Store>(s);
    const auto* previous = result.empty() ? nullptr : as<Let>(result.back());
    if (store != nullptr && previous != nullptr && store->value == previous->var &&
        users[previous->var] == 1) {
      result.back() = make(Store{store->buffer, store->indices, previous->value, store->predicate});
    } else if (const auto* alias = as<Let>(s); alias != nullptr && previous != nullptr &&
                                               alias->value == previous->var && users[previous->var] == 1) {
      result.back() = make(Let{alias->var, previous->value});
    } else {
      result.push_back(s);
    }
  }
  return result;
}

}  // namespace

Stmt combine_accesses(const Stmt& body) {
  return map_straight_lines(body, [](const Stmts& line) {
    return without_needless_names(combine_stores(combine_loads(align_clamped_loads(line))));
  });
}

}  // namespace lanewise::codegen
