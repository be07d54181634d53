#include "codegen/analysis/straight_lines.h"

#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

bool ends_straight_line(const Stmt& s) {
  return match(
      s, [](const Let&) { return false; }, [](const Store&) { return false; },
      [](const AsyncCopy&) { return false; }, [](const Shuffle&) { return false; },
      [](const Atomic&) { return false; }, [](const auto&) { return true; });
}

}  // namespace

Stmt map_straight_lines(const Stmt& body, const std::function<Stmts(const Stmts&)>& change) {
  Stmts code, line;
  const auto flush = [&] {
    if (!line.empty()) code.push_back(block(change(line)));
    line.clear();
  };
  for (const Stmt& s : statements(body)) {
    if (!ends_straight_line(s)) {
      line.push_back(s);
      continue;
    }
    flush();
    code.push_back(map_children(s, [&](const Stmt& child) { return map_straight_lines(child, change); }));
  }
  flush();
  return block(code);
}

Stmt map_statement_lists(const Stmt& body, const std::function<Stmt(const Stmt&)>& change) {
  return change(rewrite_stmts(body, [&](const Stmt& s) {
    return as<Block>(s) != nullptr || as<TileLoop>(s) != nullptr ? s : map_children(s, change);
  }));
}

Stmt with_fresh_names(const Stmt& s) {
  Substitution fresh;
  const Stmt defined = rewrite_stmts(s, [&](const Stmt& inner) {
    const auto rename = [&](auto definition) {
      const Expr old = definition.var;
      definition.var =
          fresh
              .try_emplace(old, is_index(old) ? index_variable(old->var->name, old->range, old->var->extent)
                                              : variable(old->var->name, old->type))
              .first->second;
      return make(std::move(definition));
    };
    return match(
        inner, [&](const Let& let) { return rename(let); },
        [&](const Shuffle& shuffle) { return rename(shuffle); },
        [&](const Atomic& atomic) { return atomic.var.defined() ? rename(atomic) : inner; },
        [&](const auto&) { return inner; });
  });
  return fresh.empty() ? s : substitute(defined, fresh);
}

Expr name_value(std::string name, const Expr& value, Stmts& code) {
  Expr var = variable(std::move(name), value->type);
  code.push_back(make(Let{var, value}));
  return var;
}

Expr name_value_of(const Buffer& buffer, const Expr& value, Stmts& code) {
  return name_value(buffer->tensor + "_value", value, code);
}

}  // namespace lanewise::codegen
