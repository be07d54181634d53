#pragma once

#include "ir/machine.h"
#include "ir/program.h"
#include "targets/compiled.h"

namespace lanewise::targets::cuda {

struct Options {
  /// That the driver loads, if it is known. Otherwise the code suits the oldest driver that it can.
  int newest_ptx = 0;
  int64_t parameter_bytes = 0;  // of the launch that takes most
};

/// Gives PTX, and the sources "llvm" and "asm". An index parameter has the launch's index_bits, and any other
/// its size in memory. Throws BuildError for an unknown machine. Safe to call from several threads.
Compiled compile(const ir::Program& program, const Machine& machine, const Options& options = {});

}  // namespace lanewise::targets::cuda
