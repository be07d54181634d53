#pragma once

#include "targets/runtime/contract.h"
#include "targets/runtime/driver.h"

namespace lanewise::runtime {

/// How the arrays of a call lie in memory.
struct Arrangement {
  bool packed = true;   // as in ir::Assumptions
  bool aligned = true;  // every array starts on a 16-byte boundary, whatever its strides
  bool has_write_only = false;
  int misaligned = -1;  // an argument that does not start on a multiple of its element's size
};

/// Checks that the outputs are writable and overlap nothing, for arguments that check_values has accepted.
Arrangement check_memory(const Contract& contract, CallArguments arguments, const Driver& driver);
/// Checks that the variant reads no argument whose memory is write-only.
void check_readable(const Contract& contract, CallArguments arguments, const Driver& driver,
                    const Variant& variant);

}  // namespace lanewise::runtime
