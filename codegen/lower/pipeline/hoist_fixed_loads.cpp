#include <algorithm>

#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Stmt hoist_fixed_loads(const Stmt& body) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* loop = as<For>(s);
    if (loop == nullptr || loop->kind != LoopKind::serial) return s;
    Exprs changing;
    for_each_stmt(s, [&](const Stmt& inner) {
      match(
          inner, [&](const For& other) { changing.push_back(other.var); },
          [&](const Let& let) { changing.push_back(let.var); },
          [&](const Shuffle& shuffle) { changing.push_back(shuffle.var); }, [](const auto&) {});
    });
    const auto changes = [&](const Expr& read) {
      return read->buffer->space != Space::global || read->buffer->may_alias || writes_to(body, read->buffer);
    };
    Stmts code;
    Substitution named;
    for_each_node(s, [&](const Expr& e) {
      const Expr* read =
          e->op == Op::Cast && is_index(e) && e->args[0]->op == Op::Load ? e->args.data() : nullptr;
      if (read != nullptr && !uses_any(*read, changing) && std::ranges::none_of(loads_in(*read), changes))
        named[*read] = name_value_of((*read)->buffer, *read, code);
    });
    code.push_back(substitute(s, named));
    return block(code);
  });
}

}  // namespace lanewise::codegen
