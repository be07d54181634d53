#include "codegen/report/report.h"

#include "ir/support/large_stack.h"
#include "targets/cuda/ptxas.h"
#include "targets/rocm/count_instructions.h"
#include "targets/runtime/kernel_state.h"

namespace lanewise {

Report Kernel::report(const ReportOptions& options) const {
  auto given = options.sizes;
  const ir::Exprs& names = program().signature.sizes;
  const std::vector<int64_t> typical =
      state_->general().with_source([](auto& own) { return own.typical_sizes(); });
  std::vector<int64_t> values;
  for (size_t n = 0; n < names.size(); ++n) {
    const std::string& size = names[n]->var->name;
    if (typical[n] >= 0) given.emplace(size, typical[n]);
    if (given.contains(size) && given.at(size) >= 0) values.push_back(given.at(size));
  }
  const auto own = values.size() == names.size() ? state_->specialised_for(values) : std::nullopt;
  const runtime::KernelState::Choice choice = own.value_or(runtime::KernelState::Choice{state_->general()});
  const ir::Program& lowered =
      *choice.set.with_source([&](auto& source) { return source.program(choice.variant); });
  std::vector<codegen::MachineCode> code;
  for (const LaunchResources& launch : state_->resources(choice))
    code.push_back({launch.registers, launch.spill_bytes});
  if (options.ptxas && device_kind() == DeviceKind::cuda && !code.empty() && !code[0].registers) {
    auto assembled = targets::cuda::ask_ptxas(choice.set.variant(choice.variant).compiled.sources.at("asm"));
    for (size_t n = 0; n < code.size(); ++n) code[n] = assembled[lowered.launches[n].name];
  }
  for (size_t n = 0; n < code.size() && device_kind() == DeviceKind::rocm; ++n)
    targets::rocm::count_instructions(choice.set.variant(choice.variant).compiled.sources.at("asm"),
                                      lowered.launches[n].name, code[n]);
  Report report = ir::with_large_stack([&] { return codegen::make_report(lowered, machine(), code, given); });
  return choice.set.with_source([&](auto& source) {
    source.add_findings(report);
    return report;
  });
}

}  // namespace lanewise
