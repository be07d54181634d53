#include "targets/tune/flaws.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/report/report.h"

namespace lanewise::targets {
namespace {

// A little spilling can pay for itself, and math functions keep a few words on the stack.
constexpr int64_t gross_spill_bytes = 128;
constexpr int gross_bank_ways = 8;

}  // namespace

std::string flaw_of(const Kernel& kernel, const Sizes& sizes) {
  for (const LaunchResources& launch : kernel.resources()) {
    if (const int64_t bytes = launch.spill_bytes.value_or(0); bytes > gross_spill_bytes)
      return fmt::format("each thread of {} spills {} bytes", launch.name, bytes);
  }
  const auto shares_memory = [](const ir::Launch& launch) { return ir::shared_bytes(launch) > 0; };
  if (std::ranges::none_of(kernel.program().launches, shares_memory)) return "";
  const Report report = kernel.report({.sizes = sizes, .ptxas = false});
  if (std::ranges::none_of(report.accesses,
                           [](const AccessReport& access) { return access.bank_ways >= gross_bank_ways; }))
    return "";
  for (const Finding& finding : report.findings) {
    if (finding.kind == "bank conflict" && finding.severity > 1) return finding.problem;
  }
  return "";
}

}  // namespace lanewise::targets
