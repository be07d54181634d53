#pragma once

#include "ir/stmt.h"

// Shared tiles, as passes and the report see them.
namespace lanewise::codegen {

/// `buffers` copies of a tile, along a new first dimension.
ir::Buffer ring_of(const ir::Buffer& tile, int buffers);

/// Whether the schedule asked for the tile's layout. TMA's swizzle is the compiler's own choice.
bool has_users_layout(const ir::Buffer& tile);

}  // namespace lanewise::codegen
