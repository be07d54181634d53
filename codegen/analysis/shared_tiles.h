#pragma once

#include "ir/stmt.h"

// Shared tiles, as passes and the report see them.
namespace lanewise::codegen {

/// Of the tiles that `s` produces, each `buffers` times or as often as its pipeline says.
int64_t shared_tile_bytes(const ir::Stmt& s, int buffers = 1);

/// `buffers` copies of a tile, along a new first dimension.
ir::Buffer ring_of(const ir::Buffer& tile, int buffers);

/// Whether the schedule asked for the tile's layout. Panels are the compiler's own choice.
bool has_users_layout(const ir::Buffer& tile);

}  // namespace lanewise::codegen
