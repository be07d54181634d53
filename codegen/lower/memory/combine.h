#pragma once

#include "ir/stmt.h"

// The parts of combine_accesses.
namespace lanewise::codegen {

/// Has the reads of a clamped halo take their values from one aligned vector, as the others do.
ir::Stmts align_clamped_loads(const ir::Stmts& code);

/// Reads each vector of global or shared memory once, where its first lane is needed.
ir::Stmts combine_loads(const ir::Stmts& code);

/// Writes each vector once, where its last lane is ready.
ir::Stmts combine_stores(const ir::Stmts& code);

}  // namespace lanewise::codegen
