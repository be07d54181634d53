#include "targets/rocm/compile.h"

#include <llvm/BinaryFormat/MsgPackDocument.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/TargetParser.h>

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/linker.h"
#include "codegen/llvm/module.h"
#include "targets/machine_table.h"
#include "targets/rocm/hooks.h"
#include "targets/rocm/machines.h"
#include "targets/rocm/shape_code.h"

namespace lanewise::targets::rocm {
namespace {

/// ":sramecc+:xnack-" as LLVM writes it: "+sramecc,-xnack".
std::string llvm_features(const Machine& machine, const std::string& target_id_features) {
  llvm::SmallVector<llvm::StringRef> features;
  llvm::StringRef(target_id_features).split(features, ':', -1, false);
  const unsigned supported = llvm::AMDGPU::getArchAttrAMDGCN(llvm::AMDGPU::parseArchAMDGCN(machine.name));
  std::string result = "+wavefrontsize" + std::to_string(machine.wave_size);
  for (const llvm::StringRef feature : features) {
    const llvm::StringRef name = feature.drop_back();
    const auto flag = name == "xnack"     ? llvm::AMDGPU::FEATURE_XNACK
                      : name == "sramecc" ? llvm::AMDGPU::FEATURE_SRAMECC
                                          : llvm::AMDGPU::FEATURE_NONE;
    if ((supported & flag) == 0 || (feature.back() != '+' && feature.back() != '-')) {
      throw BuildError("'" + feature.str() + "' is not a feature of " + machine.name +
                       "; where a processor has them, they are xnack+, xnack-, sramecc+ and sramecc-");
    }
    result += std::string(",") + feature.back() + name.str();
  }
  return result;
}

/// The libraries read their settings from constants. Those not named here relax the arithmetic, and are off.
void link_device_libraries(codegen::LlvmModule& llvm, const Machine& machine, const Options& options) {
  if (llvm.needs("__ocml_")) llvm.link(codegen::ocml_bitcode());
  if (llvm.needs("__ockl_")) llvm.link(codegen::ockl_bitcode());
  const std::map<llvm::StringRef, int> settings = {{"__oclc_ISA_version", isa_version(machine)},
                                                   {"__oclc_ABI_version", 100 * options.code_object_version},
                                                   {"__oclc_wavefrontsize64", machine.wave_size == 64},
                                                   {"__oclc_correctly_rounded_sqrt32", 1}};
  for (llvm::GlobalVariable& global : llvm.module().globals()) {
    if (!global.getName().starts_with("__oclc_")) continue;
    const auto setting = settings.find(global.getName());
    global.setInitializer(
        llvm::ConstantInt::get(global.getValueType(), setting == settings.end() ? 0 : setting->second));
    global.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

/// From the metadata that goes into the code object.
std::vector<CompiledLaunch> read_resources(const ir::Program& program, llvm::StringRef assembly) {
  if (program.launches.empty()) return {};
  llvm::msgpack::Document metadata;
  const llvm::StringRef yaml =
      assembly.rsplit("\t.amdgpu_metadata\n").second.split("\t.end_amdgpu_metadata").first;
  ir::invariant(metadata.fromYAML(yaml), "the code object's metadata is unreadable");
  std::vector<CompiledLaunch> launches;
  for (llvm::msgpack::DocNode& node : metadata.getRoot().getMap()["amdhsa.kernels"].getArray()) {
    llvm::msgpack::MapDocNode& kernel = node.getMap();
    launches.push_back(
        {.registers = static_cast<int>(kernel[".vgpr_count"].getUInt()),
         .spill_bytes = static_cast<int64_t>(kernel[".private_segment_fixed_size"].getUInt())});
  }
  ir::invariant(launches.size() == program.launches.size(), "the code object lacks a kernel");
  return launches;
}

}  // namespace

Compiled compile(const ir::Program& program, const Machine& machine, const Options& options) {
  require_architecture("ROCm", machine.name, machine_names());
  if (options.code_object_version < 4 || options.code_object_version > 6) {
    throw BuildError("the code object version must be 4, 5 or 6, not " +
                     std::to_string(options.code_object_version));
  }
  codegen::LlvmModule llvm({.triple = "amdgcn-amd-amdhsa",
                            .name = machine.name,
                            .features = llvm_features(machine, options.features),
                            .skipped_passes = {"separate-const-offset-from-gep", "slsr", "nary-reassociate",
                                               "early-cse", "Loop Invariant Code Motion", "machine-sink"}});
  llvm.module().addModuleFlag(llvm::Module::Error, "amdhsa_code_object_version",
                              100 * options.code_object_version);
  codegen::emit_llvm(program, *make_hooks(llvm.module(), machine));

  Compiled compiled;
  compiled.sources["llvm"] = llvm.text();
  link_device_libraries(llvm, machine, options);
  const std::string& assembly = compiled.sources["asm"] =
      llvm.compile([&](llvm::Module& module) { shape_code(module, machine); });
  compiled.image = codegen::link_shared_object(llvm.assemble(assembly), /*allow_undefined=*/false);
  compiled.launches = read_resources(program, assembly);
  return compiled;
}

}  // namespace lanewise::targets::rocm
