#include "targets/opencl/compile.h"

#include "codegen/opencl/emitter.h"

namespace lanewise::targets::opencl {

Compiled compile(const ir::Program& program, const Machine& machine) {
  const std::string source = codegen::emit_opencl(program, machine.vendor == Vendor::nvidia);
  return {.image = source,
          .launches = std::vector<CompiledLaunch>(program.launches.size()),
          .sources = {{"opencl", source}}};
}

}  // namespace lanewise::targets::opencl
