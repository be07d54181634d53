#pragma once

#include <string>
#include <vector>

#include "codegen/report/report.h"
#include "targets/runtime/kernel.h"

namespace lanewise::testing {

/// "kind: problem" for each finding that is about a path of the machine which the kernel does not take.
inline std::vector<std::string> fall_backs_of(const Kernel& kernel) {
  std::vector<std::string> found;
  for (const Finding& finding : kernel.report({.ptxas = false}).findings) {
    for (const char* kind : {"no matrix units", "no TMA", "no multicast", "no async copy",
                             "operand in registers", "layout conversion", "widened operands"}) {
      if (finding.kind == kind) found.push_back(finding.kind + ": " + finding.problem);
    }
  }
  return found;
}

}  // namespace lanewise::testing
