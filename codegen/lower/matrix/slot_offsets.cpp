#include "codegen/lower/matrix/slot_offsets.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

struct SlotIndex {
  Expr base, offset;
};

/// Nothing unless the slots enter `index` only as terms of its sum, beside others.
std::optional<SlotIndex> split(const Expr& index, const Exprs& slot_digits) {
  constexpr int64_t farthest = 1 << 20;
  Expr offset = 0;
  for (const Expr& digit : slot_digits) offset = offset + digit * Affine(index).coefficient_of(digit);
  const Expr base = index - offset;
  if (offset == Expr(0) || base->op == Op::Const || uses_any(base, slot_digits) ||
      !offset->range.within(-farthest, farthest))
    return std::nullopt;
  return SlotIndex{base, offset};
}

Expr by_offset(const Expr& e, const Exprs& slot_digits) {
  if (e->op == Op::Lt && is_index(e->args[0]) && (e->args[0] - e->args[1])->range.bounded()) {
    const std::optional<SlotIndex> index = split(e->args[0] - e->args[1], slot_digits);
    if (!index) return e;
    const Interval reach = index->offset->range;
    return lt(cast(i32, minimum(maximum(index->base, -reach.high - 1), -reach.low)),
              cast(i32, 0 - index->offset));
  }
  constexpr int64_t largest_exact = int64_t{1} << 23;
  if (e->op != Op::Cast || e->dtype() != f32 || !is_integer(e->args[0]->dtype())) return e;
  const Expr whole = cast(DType::index, e->args[0]);
  const std::optional<SlotIndex> index =
      whole->range.within(-largest_exact, largest_exact) ? split(whole, slot_digits) : std::nullopt;
  return index ? cast(f32, index->base) + cast(f32, index->offset) : e;
}

}  // namespace

Stmt with_slot_offsets(const Stmt& body, const Exprs& slot_digits) {
  Rewriter rewrite([&](const Expr& e) { return by_offset(e, slot_digits); });
  // Accesses keep their guards as they are, for the passes that join them into vectors.
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* store = as<Store>(s);
    const auto is_in_memory = [](const Expr& read) { return read->buffer->space != local; };
    if (store == nullptr || store->buffer->space != local) return s;
    Substitution kept;
    for (const Expr& read : loads_in(s)) {
      if (is_in_memory(read)) kept[rewrite(read)] = read;
    }
    return substitute(
        make(Store{store->buffer, store->indices, rewrite(store->value), rewrite(store->predicate)}), kept);
  });
}

}  // namespace lanewise::codegen
