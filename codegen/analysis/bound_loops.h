#pragma once

#include <array>

#include "ir/nest/nest.h"

// For the passes that turn bound loops into a grid.
namespace lanewise::codegen {

/// The extents of the loops that are bound to block_x, block_y and block_z; 1 where there is none.
std::array<ir::Expr, 3> block_loop_extents(const ir::Nest& nest);

/// Whether all threads of a block get the same value, from no memory but tensors.
bool is_uniform_in_block(const ir::Expr& e, const ir::Nest& nest);

/// A condition, the same for all threads of a block, which implies that `mask` holds at all of `coordinates`.
ir::Expr holds_in_whole_block(const ir::Expr& mask, const ir::Exprs& coordinates, const ir::Nest& nest);

/// Drops the loops over the variables of `positions`, and runs their bodies at those positions.
ir::Stmt unbind(const ir::Stmt& body, const ir::Substitution& positions);

}  // namespace lanewise::codegen
