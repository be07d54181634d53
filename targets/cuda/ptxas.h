#pragma once

#include <map>
#include <string>

#include "codegen/report/report.h"

namespace lanewise::targets::cuda {

/// What the ptxas on the PATH says of each entry point. Empty if there is none, or it cannot assemble `ptx`.
std::map<std::string, codegen::MachineCode> ask_ptxas(const std::string& ptx);

}  // namespace lanewise::targets::cuda
