#pragma once

#include "codegen/lower/passes.h"

// Which Copies TMA can do.
namespace lanewise::codegen {

/// Whether its coordinates can name every element of a tensor of this shape.
bool suits_tma(const ir::Exprs& shape);

/// A TmaCopy for each panel of the tile, still without an mbarrier. None unless `copy` moves a plain box
/// between a whole tile and a tensor whose rows start on 16-byte boundaries.
std::vector<ir::TmaCopy> as_tma_copies(const ir::Copy& copy, const StorageMap& storage);

/// The same loads, shared out between the two blocks of a cluster.
std::vector<ir::TmaCopy> share_between_blocks(std::vector<ir::TmaCopy> copies);

}  // namespace lanewise::codegen
