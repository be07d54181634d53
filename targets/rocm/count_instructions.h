#pragma once

#include <string_view>

#include "codegen/report/report.h"

namespace lanewise::targets::rocm {

/// Fills in the counts of `facts`, from LLVM's assembly of the kernel `name`.
void count_instructions(std::string_view assembly, std::string_view name, codegen::MachineCode& facts);

}  // namespace lanewise::targets::rocm
