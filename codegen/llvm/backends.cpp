#include "codegen/llvm/backends.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>

#include <mutex>
#include <set>

#include "ir/support/error.h"

// cmake/llvm.cmake disables LLVM's initialisers; these are the originals.
#define LANEWISE_PASTE(prefix, name) prefix##name
#define ORIGINAL(name) LANEWISE_PASTE(__real_, name)
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" {
void ORIGINAL(LLVMInitializeNVPTXTargetInfo)();
void ORIGINAL(LLVMInitializeNVPTXTarget)();
void ORIGINAL(LLVMInitializeNVPTXTargetMC)();
void ORIGINAL(LLVMInitializeNVPTXAsmPrinter)();
void ORIGINAL(LLVMInitializeAMDGPUTargetInfo)();
void ORIGINAL(LLVMInitializeAMDGPUTarget)();
void ORIGINAL(LLVMInitializeAMDGPUTargetMC)();
void ORIGINAL(LLVMInitializeAMDGPUAsmPrinter)();
void ORIGINAL(LLVMInitializeAMDGPUAsmParser)();
void ORIGINAL(LLVM_NATIVE_TARGETINFO)();
void ORIGINAL(LLVM_NATIVE_TARGET)();
void ORIGINAL(LLVM_NATIVE_TARGETMC)();
void ORIGINAL(LLVM_NATIVE_ASMPRINTER)();
void ORIGINAL(LLVM_NATIVE_ASMPARSER)();
}
// NOLINTEND(bugprone-reserved-identifier)

namespace lanewise::codegen {
namespace {

/// Some choices can be made only through LLVM's switches, which are private to our copy of it.
void turn_on(const std::string& name) {
  llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
  ir::invariant(option && !option->addOccurrence(0, option->ArgStr, "true"), "LLVM lacks the switch " + name);
}

void start(const llvm::Triple& triple) {
  if (triple.isNVPTX()) {
    ORIGINAL(LLVMInitializeNVPTXTargetInfo)();
    ORIGINAL(LLVMInitializeNVPTXTarget)();
    ORIGINAL(LLVMInitializeNVPTXTargetMC)();
    ORIGINAL(LLVMInitializeNVPTXAsmPrinter)();
    turn_on("nvptx-short-ptr");  // 32-bit shared addresses
  } else if (triple.isAMDGCN()) {
    ORIGINAL(LLVMInitializeAMDGPUTargetInfo)();
    ORIGINAL(LLVMInitializeAMDGPUTarget)();
    ORIGINAL(LLVMInitializeAMDGPUTargetMC)();
    ORIGINAL(LLVMInitializeAMDGPUAsmPrinter)();
    ORIGINAL(LLVMInitializeAMDGPUAsmParser)();
    turn_on("amdgpu-mfma-vgpr-form");  // sums go to AGPRs only once the VGPRs are full
  } else {
    ORIGINAL(LLVM_NATIVE_TARGETINFO)();
    ORIGINAL(LLVM_NATIVE_TARGET)();
    ORIGINAL(LLVM_NATIVE_TARGETMC)();
    ORIGINAL(LLVM_NATIVE_ASMPRINTER)();
    ORIGINAL(LLVM_NATIVE_ASMPARSER)();
  }
}

}  // namespace

const llvm::Target& llvm_backend(const llvm::Triple& triple) {
  static std::mutex mutex;
  static std::set<llvm::Triple::ArchType> started;
  const std::scoped_lock lock(mutex);
  if (started.empty()) {
    // The exception passes through LLVM's frames without cleaning them up, which beats ending the process.
    llvm::install_fatal_error_handler([](void* /*unused*/, const char* reason, bool /*crash_report*/) {
      throw BuildError(std::string("LLVM could not compile the kernel: ") + reason);
    });
  }
  if (started.insert(triple.getArch()).second) start(triple);
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target) throw BuildError("Lanewise was built without support for " + triple.str() + ": " + problem);
  return *target;
}

}  // namespace lanewise::codegen
