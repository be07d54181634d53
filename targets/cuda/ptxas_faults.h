#pragma once

#include <string>
#include <string_view>

namespace lanewise::targets::cuda {

/// `ptx`, as LLVM prints it, with another spelling for each instruction that NVIDIA's compiler gets wrong.
/// LLVM forms these during instruction selection, so no rewrite of its IR can keep them out.
std::string avoid_ptxas_faults(std::string_view ptx);

}  // namespace lanewise::targets::cuda
