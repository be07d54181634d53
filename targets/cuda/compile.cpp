#include "targets/cuda/compile.h"

#include <algorithm>

#include "codegen/llvm/module.h"
#include "targets/cuda/driver/ptx.h"
#include "targets/cuda/hooks.h"
#include "targets/cuda/machines.h"
#include "targets/cuda/matrix.h"
#include "targets/cuda/ptxas_faults.h"
#include "targets/machine_table.h"

namespace lanewise::targets::cuda {

Compiled compile(const ir::Program& program, const Machine& machine, const Options& options) {
  require_architecture("CUDA", machine.name, machine_names());
  // The oldest PTX that has all that the program uses, so that the oldest drivers load it.
  int ptx = oldest_ptx(machine.name);
  if (options.parameter_bytes > short_parameter_bytes) ptx = std::max(ptx, long_parameters_ptx);
  if (options.newest_ptx >= restricted_fence_ptx && std::ranges::any_of(program.launches, is_wide))
    ptx = std::max(ptx, restricted_fence_ptx);
  // The emitter has already shaped the addresses, and ptxas does its own scheduling.
  codegen::LlvmModule llvm(
      {.triple = "nvptx64-nvidia-cuda",
       .name = machine.name + (std::ranges::any_of(program.launches, uses_warpgroups) ? "a" : ""),
       .features = "+ptx" + std::to_string(ptx),
       .skipped_passes = {"separate-const-offset-from-gep", "slsr", "nary-reassociate", "machine-sink",
                          "machine-scheduler"}});
  emit_kernels(program, machine, ptx, llvm.module());

  Compiled compiled;
  compiled.sources["llvm"] = llvm.text();
  if (llvm.needs("_Z")) llvm.link(codegen::libclc_bitcode());
  compiled.image = avoid_ptxas_faults(llvm.compile());
  compiled.sources["asm"] = compiled.image;
  for (const ir::Launch& launch : program.launches)
    compiled.launches.push_back({dynamic_shared_bytes(launch)});
  return compiled;
}

}  // namespace lanewise::targets::cuda
