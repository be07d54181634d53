#pragma once

#include <memory>

#include "codegen/llvm/target.h"
#include "ir/machine.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::host {

/// For kernels that the driver runs, as abi.h lays down.
std::unique_ptr<codegen::LlvmTarget> make_hooks(llvm::Module& module, const Machine& machine);

}  // namespace lanewise::targets::host
#pragma GCC visibility pop
