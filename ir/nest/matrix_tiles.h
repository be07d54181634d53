#pragma once

#include <optional>

#include "ir/stmt.h"

// How the operands of matrix instructions lie in shared tiles.
namespace lanewise::ir {

/// An operand that is a plain window of a shared tile: one of its variables steps along the tile's rows, and
/// the other from row to row.
struct TileWindow {
  Buffer tile;
  bool transposed = false;  // it is k that goes from row to row
  Expr first_column;
  Expr first_row;  // undefined unless the rows are consecutive
};
/// `side` is the operand's m or n.
std::optional<TileWindow> window_in_tile(const Expr& operand, const Expr& side, const Expr& k);

bool is_multiple(const Expr& index, int64_t unit);

/// Whether the rows of a shared tile can take TMA's swizzle, and the elements across one of its panels.
bool suits_tma_swizzle(const Buffer& tile);
int64_t panel_width(const Buffer& tile);
Buffer with_tma_swizzle(const Buffer& tile);

/// `body`, with another buffer of the same shape in the place of `tile`. Or else `replacement` has a further
/// first dimension, along which the tile lies at `layer`.
Stmt replace_tile(const Stmt& body, const Buffer& tile, const Buffer& replacement, const Expr& layer = {});

}  // namespace lanewise::ir
