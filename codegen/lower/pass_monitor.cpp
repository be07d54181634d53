#include "codegen/lower/pass_monitor.h"

#include <fmt/format.h>

#include "ir/printer.h"
#include "ir/scopes.h"
#include "ir/support/environment.h"
#include "ir/support/error.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// The variables that stand for a thread's place, before and after it is mapped to the grid.
ExprSet positions_of(const LaunchLowering& lowering) {
  const Launch& launch = lowering.launch;
  ExprSet given = {launch.step};
  for (const auto& ids : {lowering.nest.thread_ids, launch.thread_ids, launch.block_ids})
    given.insert(ids.begin(), ids.end());
  if (lowering.producer) given.insert(lowering.producer->id);
  if (launch.block_ids[0].defined()) return given;
  for (const BoundLoop& loop : lowering.nest.bound) given.insert(loop.var);
  return given;
}

}  // namespace

PassMonitor::PassMonitor()
    : printed_passes_(environment("LANEWISE_PRINT_PASSES")),
      verifies_(!environment("LANEWISE_VERIFY_PASSES").empty()) {}

bool PassMonitor::prints(std::string_view pass) const {
  return printed_passes_ == "all" ||
         fmt::format(",{},", printed_passes_).find(fmt::format(",{},", pass)) != std::string::npos;
}

void PassMonitor::print_if_changed(std::string_view pass, std::string_view subject, std::string code) {
  if (prints(pass) && code != last_code_) fmt::print(stderr, "# {} after {}\n{}\n", subject, pass, code);
  last_code_ = std::move(code);
}

void PassMonitor::after(std::string_view pass, const Plan& plan) {
  if (!printed_passes_.empty()) print_if_changed(pass, "the plan", to_string(plan));
}

void PassMonitor::after(std::string_view pass, const LaunchLowering& lowering) {
  const Launch& launch = lowering.launch;
  if (!printed_passes_.empty()) print_if_changed(pass, launch.name, to_string(launch.body));
  if (!verifies_) return;
  if (const std::string fault = find_scope_fault(launch.body, positions_of(lowering)); !fault.empty())
    internal_error(fmt::format("invalid IR in launch {} after {}: {}", launch.name, pass, fault));
}

}  // namespace lanewise::codegen
