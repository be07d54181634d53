#include <algorithm>

#include "codegen/lower/passes.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Of all the vectors of a loop's body. A thread holds about a quarter of each, while the product runs.
constexpr int64_t most_bytes = 512;

class VectorLoads {
 public:
  /// The loops that follow the product, at the level of its Block or in the versions of a branch.
  void collect(const Stmt& s) {
    if (as<If>(s) != nullptr || as<Block>(s) != nullptr) {
      for (const Stmt& child : children_of(s)) collect(child);
    }
    const auto* loop = as<TileLoop>(s);
    if (loop == nullptr || contains<For>(s) || coordinates_of(*loop).size() < 2) return;
    for (const Expr& read : loads_in(s)) {
      Exprs along = coordinates_of(*loop);
      std::erase_if(along, [&](const Expr& var) { return !uses(read, var); });
      const auto is_gathered_by = [&](const Expr& inner) {
        return inner != read && (inner->buffer->space != Space::global || uses_any(inner, along));
      };
      // ptxas would compare integers at once, and hold up the products for them.
      if (!is_float(read->dtype()) || read->buffer->space != Space::global || read->buffer->may_alias ||
          along.size() != 1 || kept.contains(read) || std::ranges::any_of(loads_in(read), is_gathered_by) ||
          (along[0]->range.high + 1) * read->type.bytes() > room_)
        continue;
      // A thread has only a few rows.
      if (along[0] == coordinates_of(*loop).back()) room_ -= (along[0]->range.high + 1) * read->type.bytes();
      const Expr tile = kept[read] =
          registers_like({read}, read->buffer->name + "_ahead", along, read->buffer->tensor, loop->scope)[0];
      code.push_back(make(Produce{{tile->buffer}, block({})}));
      code.push_back(make(TileLoop{along, {}, assign({tile}, {read}), loop->scope}));
    }
  }

  Substitution kept;
  Stmts code;

 private:
  int64_t room_ = most_bytes;
};

}  // namespace

Stmt load_vectors_ahead(const Stmt& body) {
  if (!contains<Mma>(body)) return body;
  return rewrite_stmts(body, [](const Stmt& s) {
    if (as<For>(s) == nullptr) return s;
    const Stmts code = statements(as<For>(s)->body);
    const auto product = std::ranges::find_if(code, [](const Stmt& inner) {
      return as<Mma>(inner) != nullptr || (as<Produce>(inner) != nullptr && contains<Mma>(inner));
    });
    // A product that is not a stage of its own is followed by its scales, if by anything.
    if (product != code.end() && as<Mma>(*product) != nullptr && !as<Mma>(*product)->starts_from_zero)
      return s;
    const Stmt rest = block({product, code.end()});
    VectorLoads loads;
    loads.collect(rest);
    if (loads.kept.empty()) return s;
    return map_children(s, [&](const Stmt&) {
      return block({block({code.begin(), product}), block(loads.code), substitute(rest, loads.kept)});
    });
  });
}

}  // namespace lanewise::codegen
