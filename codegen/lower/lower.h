#pragma once

#include <vector>

#include "ir/machine.h"
#include "ir/plan/plan.h"
#include "ir/program.h"

namespace lanewise::codegen {

/// The variants worth having, fastest first. The last one accepts every call that the signature does.
std::vector<ir::Assumptions> variants(const ir::Plan& plan);

/// Lowers a schedule to statements that the emitters and the interpreter take. Throws BuildError if the
/// machine cannot run it.
ir::Program lower(const ir::Plan& plan, const Machine& machine, const ir::Assumptions& assumptions = {});

}  // namespace lanewise::codegen
