#include "ir/nest/matrix_tiles.h"

#include <algorithm>
#include <numeric>

#include "ir/visit.h"

namespace lanewise::ir {

std::optional<TileWindow> window_in_tile(const Expr& operand, const Expr& side, const Expr& k) {
  if (operand->op != Op::Load || operand->buffer->space != shared || operand->indices().empty() ||
      !is_true(operand->predicate()))
    return std::nullopt;
  const Buffer& tile = operand->buffer;
  const Expr& column = operand->indices().back();
  const Expr row = (tile->layout.offset_of(operand->indices()) - column) / tile->shape.back();
  TileWindow window = {tile, !uses(column, k)};
  const Expr &along = window.transposed ? side : k, &across = window.transposed ? k : side;
  window.first_column = column - along;
  if (uses_any(window.first_column, Exprs{side, k}) || uses(row, along)) return std::nullopt;
  if (!uses(row - across, across)) window.first_row = row - across;
  return window;
}

bool is_multiple(const Expr& index, int64_t unit) { return index->congruence.divisor() % unit == 0; }

int64_t panel_width(const Buffer& tile) {
  return std::gcd<int64_t>(*as_integer(tile->shape.back()), 128 / size_of(tile->dtype));
}

bool suits_tma_swizzle(const Buffer& tile) {
  return tile->shape.size() > 1 && panel_width(tile) * size_of(tile->dtype) >= 32 &&
         is_multiple(product(tile->shape) / tile->shape.back(), 8);
}

Buffer with_tma_swizzle(const Buffer& tile) {
  BufferNode description = *tile;
  description.wanted = {LayoutChoice::Kind::tma_swizzled, *as_integer(tile->shape.back())};
  description.alignment = 1024;  // the hardware permutes by the bits of the address
  return make_buffer(std::move(description));
}

Stmt replace_tile(const Stmt& body, const Buffer& tile, const Buffer& replacement, const Expr& layer) {
  const Stmt moved = rewrite_accesses(body, [&](Access access, bool /*is_write*/) {
    if (access.buffer != tile) return access;
    if (layer.defined()) access.indices.insert(access.indices.begin(), layer);
    return Access{replacement, access.indices, access.predicate};
  });
  return rewrite_stmts(moved, [&](const Stmt& s) {
    if (as<Produce>(s) == nullptr) return s;
    Produce produce = *as<Produce>(s);
    std::ranges::replace(produce.buffers, tile, replacement);
    return make(std::move(produce));
  });
}

}  // namespace lanewise::ir
