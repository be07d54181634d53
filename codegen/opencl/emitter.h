#pragma once

#include <string>

#include "ir/program.h"

namespace lanewise::codegen {

/// OpenCL C 1.2, with a kernel for each launch. A kernel has its launch's name, which must be no word of the
/// language (see names.h), and takes, in this order:
/// - a cl_mem for each of Launch::buffers;
/// - each of Launch::parameters: an index in the launch's index_bits, any other in its size in memory;
/// - unless Assumptions::packed, a cl_long for each of Launch::buffers: the bytes from the start of the
///   cl_mem to the array's first element. In a packed program every array starts where its cl_mem does.
/// With `offers_ptx`, some operations also have a form in PTX, which only NVIDIA's compiler sees.
std::string emit_opencl(const ir::Program& program, bool offers_ptx);

}  // namespace lanewise::codegen
