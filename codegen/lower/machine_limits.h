#pragma once

#include "codegen/lower/passes.h"

// What a machine cannot run. Each check throws a BuildError that says what to change.
namespace lanewise::codegen {

void check_block(const ir::Nest& nest, const Machine& machine);
/// The launch's tiles, and the `rings` among them, are flat by now.
void check_shared_memory(const ir::Launch& launch, const StorageMap& tiles,
                         const std::vector<ir::Buffer>& rings, const Machine& machine);
void check_types(const ir::Launch& launch, const Machine& machine);

}  // namespace lanewise::codegen
