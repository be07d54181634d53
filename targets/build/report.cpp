#include "codegen/report/report.h"

#include "ir/support/large_stack.h"
#include "targets/cuda/ptxas.h"
#include "targets/runtime/kernel_state.h"

namespace lanewise {

Report Kernel::report(const ReportOptions& options) const {
  const ir::Program& lowered = program();
  std::vector<codegen::Registers> registers;
  for (const LaunchResources& launch : resources())
    registers.push_back({launch.registers, launch.spill_bytes});
  if (options.ptxas && device_kind() == DeviceKind::cuda && !registers.empty() && !registers[0].count) {
    auto assembled = targets::cuda::ask_ptxas(source("asm"));
    for (size_t n = 0; n < registers.size(); ++n) registers[n] = assembled[lowered.launches[n].name];
  }
  Report report = ir::with_large_stack(
      [&] { return codegen::make_report(lowered, machine(), registers, options.sizes); });
  state_->add_findings(report);
  return report;
}

}  // namespace lanewise
