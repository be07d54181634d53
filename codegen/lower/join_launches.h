#pragma once

#include "ir/machine.h"
#include "ir/program.h"

namespace lanewise::codegen {

/// Makes one launch of each long run of independent, straight-line ones, as an optimiser's step over many
/// tensors has. Each keeps its own range of blocks.
void join_launches(ir::Program& program, const Machine& machine);

}  // namespace lanewise::codegen
