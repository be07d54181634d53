#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/interpreter/value.h"
#include "ir/program.h"

// A launch as a flat list of scalar instructions over numbered slots. A thread is then only a position and a
// frame of slots, so it can pause at a barrier.
namespace lanewise::ir::interpreter {

using Slot = int32_t;

enum class Opcode : uint8_t {
  move,         // result = a
  add_f32,      // result = a + b
  mul_f32,      // result = a * b
  fma_f32,      // result = a * b + c
  index_less,   // result = a < b
  affine,       // result = c + the `count` terms from terms[extra]
  logical,      // result = a `op` b, where either may settle it alone
  select,       // result = a ? b : c
  apply,        // result = `op` of the first `count` of a, b, c
  load,         // the `count` slots from lists[extra] = buffers[c][a] if b
  store,        // buffers[c][a] = the `count` slots from lists[extra] if b
  async_store,  // like store, but it completes at a wait
  atomic,       // result = buffers[c][a] if b, which the statement then updates by the slot `extra`
  async_commit,
  async_wait,   // leaves `extra` groups
  jump,         // to `extra`
  jump_unless,  // to `extra` unless a
  loop_enter,   // result = 0; to `extra` unless it is below a
  loop_repeat,  // result += 1; to `extra` if it is below a
  print,        // the `count` slots from lists[extra]
  barrier,
  vote,     // result = whether a holds in any thread of the warpgroup; or else its barrier
  shuffle,  // result = another lane's a, by the operand b
  // For TMA and the matrix unit. The list has a statement's operands: the slots of registers, or
  // the offset of a place in memory.
  tma,
  matrix_unit,
  finish,
};

struct Instruction {
  Opcode opcode = Opcode::finish;
  Op op = Op::Const;
  DType type = DType::index, operand_type = DType::index;
  Slot result = 0, a = 0, b = 0, c = 0;
  int32_t extra = 0, count = 0;
};

struct Code {
  struct Term {
    Slot slot;
    int64_t coefficient;
  };
  /// What an instruction came from, for messages.
  struct Source {
    Stmt statement;
    Expr expr;
  };

  std::vector<Instruction> instructions;
  std::vector<Source> sources;
  std::vector<Slot> lists;
  std::vector<Term> terms;
  std::vector<Buffer> buffers;
  std::vector<Value> frame;                 // with its constants set
  std::unordered_map<Expr, Slot> inputs;    // parameters and ids
  std::unordered_map<Buffer, Slot> locals;  // the first element of each
  Slot registers = 0;                       // local buffers take this many slots, at the start of a frame

  [[nodiscard]] const Source& source_of(const Instruction& in) const {
    return sources[&in - instructions.data()];
  }
  [[nodiscard]] std::span<const Slot> list_of(const Instruction& in) const {
    return std::span(lists).subspan(in.extra, in.count);
  }
  [[nodiscard]] Slot number_of(const Buffer& buffer) const {
    return static_cast<Slot>(std::ranges::find(buffers, buffer) - buffers.begin());
  }
};

/// The launch must have been verified.
Code flatten(const Launch& launch);

}  // namespace lanewise::ir::interpreter
