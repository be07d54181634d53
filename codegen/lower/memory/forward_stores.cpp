#include <algorithm>

#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

Expr place_of(const Expr& read) {
  return load(read->buffer, {read->indices().begin(), read->indices().end()});
}

bool differ_by_constants(std::span<const Expr> a, std::span<const Expr> b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return (x - y)->op == Op::Const; });
}

Stmts forward_in_line(const Stmts& code, const std::vector<Buffer>& refilled) {
  ExprSet read_back;
  for (const Expr& read : loads_in(block(code))) {
    if (read->buffer->space != local && std::ranges::count(refilled, read->buffer) == 0)
      read_back.insert(place_of(read));
  }
  std::unordered_map<Buffer, std::unordered_map<Expr, Store>> stored;  // by place; all a constant apart
  Stmts result;
  for (Stmt s : code) {
    if (!stored.empty() && as<AsyncCopy>(s) == nullptr) {
      s = Rewriter([&](const Expr& e) {
        const auto places = stored.find(e->buffer);
        if (places == stored.end() || !places->second.contains(place_of(e))) return e;
        const Store& store = places->second.at(place_of(e));
        const bool was_stored = (e->predicate() && store.predicate) == e->predicate();
        return was_stored ? select(e->predicate(), store.value, zero(e->type)) : e;
      })(s);
    }
    const auto* store = as<Store>(s);
    const Expr place = store != nullptr ? load(store->buffer, store->indices) : Expr();
    if (const auto places = stored.find(written_by(s)); places != stored.end()) {
      const bool spares_others =
          store != nullptr && differ_by_constants(places->second.begin()->first->indices(), store->indices);
      if (spares_others) places->second.erase(place);
      if (!spares_others || places->second.empty()) stored.erase(places);
    }
    if (store == nullptr || !read_back.contains(place) || store->predicate->reads_memory ||
        std::ranges::any_of(store->indices, &ExprNode::reads_memory, &Expr::get)) {
      result.push_back(s);
      continue;
    }
    const Store named = {store->buffer, store->indices, name_value_of(store->buffer, store->value, result),
                         store->predicate};
    stored[store->buffer].emplace(place, named);
    result.push_back(make(named));
  }
  return result;
}

}  // namespace

Stmt forward_stores(const Stmt& body, const Nest& nest, const std::vector<Buffer>& rings) {
  // Another thread may fill the same place of these next time.
  std::vector<Buffer> refilled = rings;
  for (const Tile& tile : nest.tiles) refilled.push_back(tile.buffer);
  return map_straight_lines(body, [&](const Stmts& line) { return forward_in_line(line, refilled); });
}

}  // namespace lanewise::codegen
