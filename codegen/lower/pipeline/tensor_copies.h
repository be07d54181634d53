#pragma once

#include "codegen/lower/passes.h"

// Which Copies the copy engine can do.
namespace lanewise::codegen {

/// Whether its coordinates can name every element of a tensor of this shape.
bool suits_copy_engine(const ir::Exprs& shape);

/// A TensorCopy for each panel of the tile, still without a signal. None unless `copy` moves a plain box
/// between a whole tile and a tensor whose rows start on 16-byte boundaries.
std::vector<ir::TensorCopy> as_tensor_copies(const ir::Copy& copy, const StorageMap& storage);

/// The same loads, shared out between the two blocks of a cluster.
std::vector<ir::TensorCopy> share_between_blocks(std::vector<ir::TensorCopy> copies);

}  // namespace lanewise::codegen
