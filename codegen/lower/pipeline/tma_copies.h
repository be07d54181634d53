#pragma once

#include "codegen/lower/passes.h"

// Which Copies TMA can do.
namespace lanewise::codegen {

/// Whether its coordinates can name every element of a tensor of this shape.
bool suits_tma(const ir::Exprs& shape);

struct TmaCopies {
  std::vector<ir::TmaCopy> panels;  // one for each panel of the tile, still without an mbarrier
  std::string obstacle, advice;     // if there are none
};
/// TMA moves a plain box between a whole tile and a tensor whose rows start on 16-byte boundaries.
TmaCopies as_tma_copies(const ir::Copy& copy, const ir::Nest& nest, const StorageMap& tensors);

/// The same loads, shared out between the two blocks of a cluster, each of which multicasts its half.
std::vector<ir::TmaCopy> multicast(std::vector<ir::TmaCopy> copies);

}  // namespace lanewise::codegen
