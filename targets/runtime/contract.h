#pragma once

#include <string>
#include <vector>

#include "targets/runtime/call_argument.h"
#include "targets/runtime/formula.h"

namespace lanewise::runtime {

/// What a call must pass: an ir::Signature with its expressions compiled. Its formulas read the sizes.
struct Contract {
  /// Dimension `dimension` of argument `argument` is `scale * size + rest`.
  struct Size {
    std::string name;
    int argument = 0;
    int dimension = 0;
    int64_t scale = 1;
    Formula rest;
    int64_t lowest = 0, highest = 0;
  };
  struct Requirement {
    Formula condition;
    std::string message;
  };

  std::string name;
  std::vector<ArgumentInfo> arguments;
  std::vector<std::vector<Formula>> shapes;  // one for each argument
  std::vector<Size> sizes;
  std::vector<Requirement> requirements;
};

/// Throws a CallError that begins with the kernel's name and the argument's.
[[noreturn]] void refuse(const Contract& contract, size_t argument, const std::string& problem);

/// Checks the count, types, shapes and requirements. Fills `sizes`, and `scalars` with the bytes of each
/// scalar argument.
void check_values(const Contract& contract, CallArguments arguments, int64_t* sizes, int64_t* scalars);
/// The one device that all the arrays are on: the host, or one of kind `kind`.
Device common_device(const Contract& contract, CallArguments arguments, DeviceKind kind);
std::vector<OutputInfo> outputs_for(const Contract& contract, CallArguments inputs);

}  // namespace lanewise::runtime
