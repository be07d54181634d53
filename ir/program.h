#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/stmt.h"

namespace lanewise::ir {

struct Argument {
  enum class Role : uint8_t { input, output, scalar };
  std::string name;
  Role role = Role::input;
  DType dtype = f32;
  Exprs shape;           // in terms of the signature's sizes
  int in_place_of = -1;  // the input that this output may be the very same array as
};

/// A condition on the sizes that a call must meet.
struct Requirement {
  Expr condition;
  std::string message;
};

/// What a call must pass, whichever variant runs.
struct Signature {
  std::string name;
  std::vector<Argument> arguments;
  /// Variables. Each is read from a dimension of the form `a * size + b`, with b in terms of earlier sizes.
  Exprs sizes;
  std::vector<Requirement> requirements;
};

/// What one variant of a kernel takes for granted.
struct Assumptions {
  bool packed = true;        // every array is row-major, without gaps, and starts on a 16-byte boundary
  bool aligned_rows = true;  // run-time row lengths are multiples of 16 bytes; in Program::condition
  bool narrow_index = true;  // run-time sizes keep every index within 32 bits; in Program::condition
};

/// A value that the host works out and passes to a launch.
struct Parameter {
  Expr var;
  /// An index in terms of sizes, strides and the launch's step, or the variable of a scalar argument.
  Expr value;
};

/// Why an access is narrower than the schedule or the data would allow.
struct Narrowing {
  Buffer buffer;
  bool is_store = false;
  int asked_bytes = 0;
  int got_bytes = 0;
  std::string reason;
};

/// A faster path of the machine that a launch does not take.
struct FallBack {
  enum class Lost : uint8_t {
    matrix_units,
    tma,
    multicast,
    async_copy,
    shared_operand,
    registers,
    narrow_operands,
    overlap,
    skipped_tiles
  };
  Lost lost = Lost::matrix_units;
  std::string tensor;
  std::string cause, advice;
};

/// An attached stage that evaluates more elements than its tensor has.
struct Recomputation {
  std::string tensor;
  Expr evaluated;  // in terms of the sizes
  Expr needed;
};

/// One GPU kernel. It takes a pointer for each of `buffers`, then a value for each of `parameters`.
/// Its shared and local buffers are those that `body` names; they start uninitialised.
struct Launch {
  std::string name;             // an identifier, unique in its program
  std::vector<Buffer> buffers;  // arguments and workspace of the program
  std::vector<Parameter> parameters;
  std::array<int, 3> block = {1, 1, 1};
  int cluster = 1;                            // neighbouring blocks along x that run together
  std::array<Expr, 3> grid;                   // in terms of the sizes; an empty grid is skipped
  std::array<Expr, 3> block_ids, thread_ids;  // variables
  /// The host runs the launch `steps` times, with the variable `step` counting up from 0.
  Expr step;
  Expr steps = 1;
  int only_copies =
      -1;               // an output, from the input that it may be in place of; skipped if they are one array
  int index_bits = 32;  // every index in `body`, with any partial sum of it, fits this signed width
  Stmt body;
  /// In bytes, if shared buffers that are never live together overlap. Otherwise they lie end to end.
  std::unordered_map<Buffer, int64_t> shared_offsets;
  std::vector<FallBack> fall_backs;
  std::vector<Narrowing> narrowings;
  std::vector<Recomputation> recomputations;
  std::vector<Launch> parts;  // if it joins several, each of which has its own range of blocks

  [[nodiscard]] int threads() const { return block[0] * block[1] * block[2]; }
};

/// The host runs the launches from `first` to `last` so many times, and swaps pairs of workspace after each.
struct LaunchLoop {
  Expr step, steps;
  size_t first = 0, last = 0;
  std::vector<std::pair<Buffer, Buffer>> swaps;
};

/// How a program names one argument.
struct Binding {
  Buffer buffer;  // an array, flat; offsets from its first element may be negative unless packed
  Exprs strides;  // its stride variables, in elements; none when packed, unless it is pitched
  Expr scalar;    // or the variable of a scalar
  // In a packed program, an array may differ from row-major in these two ways.
  std::vector<int> order;  // its dimensions as they lie in memory, and as a plan's buffer has them
  bool pitched = false;    // all strides but the last are any multiples of 16 bytes
};

/// One variant of a kernel, lowered: launches that run in order on one stream.
struct Program {
  Signature signature;
  Assumptions assumptions;
  Expr condition;                 // on the sizes; where it is false, a later variant must run
  std::vector<Binding> bindings;  // one for each argument
  std::vector<Buffer> workspace;  // flat; shape[0] is in terms of the sizes; lives for one call
  std::vector<Launch> launches;
  std::vector<LaunchLoop> loops;  // each before those inside it
};

/// The first and the last launch during which a call holds each buffer.
std::unordered_map<Buffer, std::pair<size_t, size_t>> lifetimes_in(const Program& program);

std::vector<Buffer> buffers_in(const Launch& launch, Space space);
/// Where a launch's shared buffers lie: each starts on a multiple of its alignment.
struct SharedMemory {
  std::vector<std::pair<Buffer, int64_t>> offsets;
  int64_t bytes = 0;
};
SharedMemory shared_memory(const Launch& launch);
/// Whether two different shared buffers have bytes in common.
bool overlap(const Launch& launch, const Buffer& a, const Buffer& b);
inline int64_t shared_bytes(const Launch& launch) { return shared_memory(launch).bytes; }
/// What the host describes to TMA: a TmaCopy for each tensor and box, passed after the
/// parameters.
std::vector<TmaCopy> tensor_maps(const Launch& launch);
bool has_same_map(const TmaCopy& a, const TmaCopy& b);

}  // namespace lanewise::ir
