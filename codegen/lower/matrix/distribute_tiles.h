#pragma once

#include <unordered_map>

#include "codegen/lower/matrix/distribution.h"
#include "ir/nest/choose_instruction.h"

namespace lanewise::codegen {

/// Who holds what in one launch. Its keys point into the launch's statements.
struct Distributions {
  std::unordered_map<const ir::Mma*, ir::InstructionChoice> instructions;
  std::unordered_map<const ir::TileLoop*, Distribution> loops;
  std::unordered_map<ir::Buffer, Distribution> tiles;
  std::unordered_set<ir::Buffer> totals;    // the accumulators among the tiles
  ir::ExprSet unrollable;                   // the variables of loops that may index registers
  std::vector<ir::Buffer> undistributable;  // tiles whose writers leave no regular pattern
};

/// Instructions dictate the distributions of their accumulators. From those, each TileLoop follows a tile
/// that it reads, and each tile the loop that writes it. What is left follows its first reader, from the last
/// back.
Distributions distribute_tiles(const ir::Stmt& body, const Machine& machine);

/// The fragments of an operand for one step along k, over its side (0) and k (1).
Distribution operand_distribution(const ir::InstructionChoice& choice, bool is_a);

}  // namespace lanewise::codegen
