#pragma once

#include "ir/stmt.h"

// Shared tiles, as passes and the report see them.
namespace lanewise::codegen {

/// `count` copies of a tile, such as the buffers of a ring, along a new first dimension.
ir::Buffer stack_of(const ir::Buffer& tile, int64_t count);

/// Whether the schedule asked for the tile's layout. TMA's swizzle is the compiler's own choice.
bool has_users_layout(const ir::Buffer& tile);

}  // namespace lanewise::codegen
