#include "targets/build/check_call.h"

#include "targets/build/contract_of.h"
#include "targets/runtime/memory_checks.h"

namespace lanewise::targets {

CheckedCall check_call(const ir::Signature& signature, CallArguments arguments) {
  const runtime::Contract contract = contract_of(signature);
  CheckedCall call{.sizes = std::vector<int64_t>(signature.sizes.size())};
  std::vector<int64_t> scalar_bytes(arguments.size());
  runtime::check_values(contract, arguments, call.sizes.data(), scalar_bytes.data());
  const Device host = runtime::common_device(contract, arguments, DeviceKind::host);
  call.packed = runtime::check_memory(contract, arguments, runtime::driver_for(host)).packed;
  for (size_t n = 0; n < arguments.size(); ++n) {
    call.scalars.push_back(ir::read_scalar(signature.arguments[n].dtype, &scalar_bytes[n]));
  }
  return call;
}

}  // namespace lanewise::targets
