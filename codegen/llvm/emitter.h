#pragma once

#include "codegen/llvm/target.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// Adds a kernel for each launch of a lowered program to the target's module.
void emit_llvm(const ir::Program& program, LlvmTarget& target);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
