#include "targets/host/machines.h"

#include "targets/cuda/machines.h"
#include "targets/rocm/machines.h"

namespace lanewise::targets::host {

std::optional<Machine> find_machine(std::string_view name) {
  if (name.starts_with("sm_")) return cuda::find_machine(name);
  if (!name.empty() && name != "host") return rocm::find_machine(name);
  // A GPU's limits, so that what runs here has a chance of running there, without any one vendor's
  // instructions. It keeps a wave's matrix instructions, so that tensorize runs.
  Machine machine = *cuda::find_machine("sm_90");
  machine.name = "host";
  machine.vendor = Vendor::other;
  machine.costs = {};
  machine.honours_schedule_fences = machine.spare_shared_is_cache = false;
  machine.has_async_copy = machine.has_ldmatrix = machine.has_tma = false;
  std::erase_if(machine.matrix_instructions,
                [](const MatrixInstruction& instruction) { return instruction.issuer != ir::Scope::wave; });
  return machine;
}

std::vector<std::string> machine_names() {
  std::vector<std::string> names = {"host"};
  for (const auto& others : {cuda::machine_names(), rocm::machine_names()}) {
    names.insert(names.end(), others.begin(), others.end());
  }
  return names;
}

}  // namespace lanewise::targets::host
