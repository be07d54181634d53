#pragma once

#include <cstdint>
#include <vector>

#include "ir/program.h"
#include "targets/runtime/call_argument.h"

namespace lanewise::targets {

struct CheckedCall {
  std::vector<int64_t> sizes;       // one for each of Signature::sizes
  std::vector<ir::Scalar> scalars;  // one for each argument; a scalar's is in its declared type
  bool packed = true;               // as in ir::Assumptions
};

/// All the checks of Kernel::call, on host arrays, for callers that run a program by other means.
CheckedCall check_call(const ir::Signature& signature, CallArguments arguments);

}  // namespace lanewise::targets
