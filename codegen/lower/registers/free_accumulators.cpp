#include <algorithm>

#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Stmt free_accumulators(const Stmt& body, const Machine& machine) {
  if (!machine.costs.pins_stored_registers) return body;
  // Tiles of sums that start from zero, to which adding zero makes no difference.
  constexpr int64_t fewest_sums = 16;
  std::unordered_map<Buffer, bool> is_sum;
  for_each_stmt(body, [&](const Stmt& s) {
    const Buffer buffer = written_by(s);
    if (!buffer || buffer->space != local) return;
    const auto* store = as<Store>(s);
    bool& so_far =
        is_sum.try_emplace(buffer, buffer->dtype == f32 && buffer->layout.size->range.high >= fewest_sums)
            .first->second;
    const Expr own = store != nullptr ? load(buffer, store->indices) : Expr();
    so_far = so_far && store != nullptr &&
             (store->value == zero({f32}) || (store->value->op == Op::Fma && store->value->args[2] == own) ||
              (store->value->op == Op::Add && store->value->args[0] == own));
  });
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* store = as<Store>(s);
    if (store == nullptr || store->value->op != Op::Load || !is_sum[store->value->buffer]) return s;
    return make(Store{store->buffer, store->indices, store->value + zero({f32}), store->predicate});
  });
}

}  // namespace lanewise::codegen
