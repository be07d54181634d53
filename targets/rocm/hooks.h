#pragma once

#include <memory>

#include "codegen/llvm/target.h"
#include "ir/machine.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

std::unique_ptr<codegen::LlvmTarget> make_hooks(llvm::Module& module, const Machine& machine);

/// The processor's version as the device libraries count: 9010 for gfx90a, and 10300 for gfx1030.
int isa_version(const Machine& machine);

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
