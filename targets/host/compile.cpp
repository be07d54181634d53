#include "targets/host/compile.h"

#include <llvm/TargetParser/Host.h>

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/linker.h"
#include "codegen/llvm/module.h"
#include "targets/host/driver/abi.h"
#include "targets/host/hooks.h"
#include "targets/host/matrix.h"

namespace lanewise::targets::host {

Compiled compile(const ir::Program& program, const Machine& machine) {
  // Not tuned to this CPU, since kernels are saved and cached.
  codegen::LlvmModule llvm({.triple = llvm::sys::getProcessTriple(),
                            .features = cpu_has_optional_fma() ? "+fma" : "",
                            .skipped_passes = {"machine-scheduler"}});
  codegen::emit_llvm(without_special_copies(program), *make_hooks(llvm.module(), machine));

  Compiled compiled{.launches = std::vector<CompiledLaunch>(program.launches.size())};
  compiled.sources["llvm"] = llvm.text();
  const std::string& assembly = compiled.sources["asm"] = llvm.compile();
  compiled.image = codegen::link_shared_object(llvm.assemble(assembly), /*allow_undefined=*/true);
  return compiled;
}

}  // namespace lanewise::targets::host
