#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "ir/program.h"

namespace lanewise::ir {

/// What one argument is in a run: an array in host memory, or a scalar.
struct ArgumentValue {
  void* data = nullptr;          // the element at (0, 0, ...)
  std::vector<int64_t> strides;  // in elements; row-major if empty
  Scalar scalar;
};

struct Invocation {
  std::vector<ArgumentValue> arguments;
  std::vector<int64_t> sizes;  // one for each of Signature::sizes
  int wave_size = 32;
  std::function<void(std::string_view line)> print;  // standard output if empty
};

/// Verifies a lowered program, and runs it thread by thread. Throws SimulationError, with the buffer, index,
/// block and thread, for an access that is out of bounds or misaligned, two unordered writes to one element,
/// a barrier or shuffle that not all threads reach, an index past index_bits, or an output element left
/// unwritten.
///
/// Computing on padding is no mistake. So a read that is uninitialised, races with a write, or comes before
/// its AsyncWait gives poison, which spreads lane by lane, and is reported only when it reaches an output,
/// the address of an access that happens, the predicate of a write to memory, a branch or a loop bound.
void interpret(const Program& program, const Invocation& invocation);

}  // namespace lanewise::ir
