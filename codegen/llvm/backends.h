#pragma once

namespace llvm {
class Target;
class Triple;
}  // namespace llvm

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// LLVM's back end for NVPTX, AMDGPU or this CPU, started on first use. From then on, LLVM's fatal errors are
/// thrown as BuildError.
const llvm::Target& llvm_backend(const llvm::Triple& triple);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
