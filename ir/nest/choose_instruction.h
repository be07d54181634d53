#pragma once

#include "ir/machine.h"

namespace lanewise::ir {

/// Below these, ordinary arithmetic keeps up with the memory that feeds it.
inline constexpr int64_t shortest_side = 8, shortest_reduction = 16;

/// How instructions cover an Mma.
struct InstructionChoice {
  std::shared_ptr<const MatrixInstruction> instruction;
  Mma mma;  // turned, if need be, so that its m is the instruction's
  bool is_turned = false;
  int waves = 1;  // that share out the rows, where a warpgroup has no instruction of its own
  int64_t rows = 0, columns = 0, steps = 0;  // instructions along m in one wave, along n, and along k
  std::string why_in_registers;  // if an operand that is in a shared tile cannot be read from there
};

/// The instruction that wastes least. Throws Refusal with the first mismatch if none fits. If the sums go on
/// to a register tile, it keeps each row in few lanes, as reductions and the next product want. `like` is
/// the choice of another Mma with the same accumulator.
InstructionChoice choose_instruction(const Mma& mma, const Machine& machine, bool feeds_registers,
                                     const InstructionChoice* like = nullptr);

/// Whether wgmma can do `mma` straight from shared memory, once the elements of its tiles are of type
/// `operand`. One operand that is masked or computed may come from registers.
bool fits_warpgroups(const Mma& mma, const Machine& machine, DType operand);

/// Whether the machine multiplies `operand` by instructions of that scope.
bool has_instruction(const Machine& machine, DType operand, Scope scope);
/// Whether it has instructions for f32 factors at that precision.
bool takes_f32(const Machine& machine, Precision precision);
/// The type in which it multiplies `operand` there: that one, or f16 for 8-bit floats that it has no
/// instruction for.
DType instruction_type(const Machine& machine, DType operand, Scope scope);
/// The time that its matrix units take for a product of `operand`, where one of f16 takes 1.
double cost_of_product(const Machine& machine, DType operand);

}  // namespace lanewise::ir
