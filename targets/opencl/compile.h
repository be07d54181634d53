#pragma once

#include "ir/machine.h"
#include "ir/program.h"
#include "targets/compiled.h"

namespace lanewise::targets::opencl {

/// Gives OpenCL C, which is also the source "opencl"; codegen/opencl/emitter.h says what its kernels take.
/// Build it with -cl-std=CL1.2.
Compiled compile(const ir::Program& program, const Machine& machine);

}  // namespace lanewise::targets::opencl
