#include "ir/stmt.h"

#include <array>

std::string_view lanewise::name_of(ThreadAxis axis) {
  constexpr auto names = std::to_array<std::string_view>(
      {"block_x", "block_y", "block_z", "thread_x", "thread_y", "thread_z", "lane", "warp", "warpgroup"});
  return names[static_cast<size_t>(axis)];
}

namespace lanewise::ir {

Expr defined_by(const Stmt& s) {
  return match(
      s, [](const Let& let) { return let.var; }, [](const Shuffle& shuffle) { return shuffle.var; },
      [](const Atomic& atomic) { return atomic.var; }, [](const auto&) { return Expr(); });
}

Exprs coordinates_of(const TileLoop& loop) {
  Exprs all = loop.parallel;
  all.insert(all.end(), loop.reduced.begin(), loop.reduced.end());
  return all;
}

Stmt make(StmtVariant statement) { return std::make_shared<const StmtNode>(StmtNode{std::move(statement)}); }

Stmt block(const Stmts& body) {
  Stmts flat;
  for (const Stmt& s : body) {
    if (const auto* nested = as<Block>(s)) {
      flat.insert(flat.end(), nested->body.begin(), nested->body.end());
    } else {
      flat.push_back(s);
    }
  }
  return flat.size() == 1 ? flat[0] : make(Block{std::move(flat)});
}

Stmt branch(const Expr& condition, const Stmt& then, const Stmt& otherwise) {
  if (is_true(condition)) return then;
  if (is_false(condition) || (is_empty(then) && is_empty(otherwise))) return otherwise;
  return make(If{condition, then, otherwise});
}

Stmts statements(const Stmt& s) {
  const auto* list = as<Block>(s);
  return list != nullptr ? list->body : Stmts{s};
}

bool is_empty(const Stmt& s) {
  const auto* list = as<Block>(s);
  return list != nullptr && list->body.empty();
}

}  // namespace lanewise::ir
