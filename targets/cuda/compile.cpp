#include "targets/cuda/compile.h"

#include <algorithm>

#include "codegen/llvm/module.h"
#include "targets/cuda/hooks.h"
#include "targets/cuda/machines.h"
#include "targets/cuda/matrix.h"
#include "targets/machine_table.h"

namespace lanewise::targets::cuda {
namespace {

/// The oldest PTX that knows the architecture, so that the oldest drivers load it.
std::string ptx_version(const std::string& architecture) {
  const int capability = std::stoi(architecture.substr(3));
  return capability <= 80 ? "70" : capability <= 87 ? "74" : capability <= 90 ? "80" : "87";
}

}  // namespace

Compiled compile(const ir::Program& program, const Machine& machine) {
  require_architecture("CUDA", machine.name, machine_names());
  // The emitter has already shaped the addresses, and ptxas does its own scheduling.
  codegen::LlvmModule llvm(
      {.triple = "nvptx64-nvidia-cuda",
       .name = machine.name + (std::ranges::any_of(program.launches, uses_warpgroups) ? "a" : ""),
       .features = "+ptx" + std::max<std::string>(ptx_version(machine.name),
                                                  std::ranges::any_of(program.launches, is_wide) ? "86" : ""),
       .skipped_passes = {"separate-const-offset-from-gep", "slsr", "nary-reassociate", "machine-sink",
                          "machine-scheduler"}});
  emit_kernels(program, machine, llvm.module());

  Compiled compiled;
  compiled.sources["llvm"] = llvm.text();
  if (llvm.needs("_Z")) llvm.link(codegen::libclc_bitcode());
  compiled.image = llvm.compile();
  compiled.sources["asm"] = compiled.image;
  for (const ir::Launch& launch : program.launches)
    compiled.launches.push_back({dynamic_shared_bytes(launch)});
  return compiled;
}

}  // namespace lanewise::targets::cuda
