#pragma once

#include "codegen/lower/matrix/register_tiles.h"

namespace lanewise::codegen {

/// The instructions that cover one Mma, and the loads of their operands. Adds the shared tiles that they read
/// by themselves to `read_in_place`.
ir::Stmt expand_mma(const ir::InstructionChoice& choice, const Machine& machine, RegisterTiles& tiles,
                    std::vector<ir::Buffer>& read_in_place);

}  // namespace lanewise::codegen
