#pragma once

#include <deque>
#include <map>
#include <span>

#include "ir/interpreter/tma_unit.h"

namespace lanewise::ir::interpreter {

/// The matrix instructions of one block. Those of a warpgroup run as late as they may.
class MatrixUnit {
 public:
  MatrixUnit(const Dispatch& dispatch, Memory& memory, const TmaUnit& tma,
             std::span<const Value> fresh_registers)
      : dispatch_(dispatch), memory_(memory), tma_(tma), fresh_registers_(fresh_registers) {}

  /// What a wave does together. `first` is the number of its first thread.
  void run(const Instruction& in, std::span<Value* const> frames, uint32_t first);

  /// Grows whenever a wave ends a wait.
  [[nodiscard]] int64_t events() const { return events_; }

 private:
  struct Multiply {
    const Instruction* in;
    int64_t a, b, group;
    int64_t copies_before;
    std::vector<Value> a_in_registers;
  };
  struct Wave {
    std::deque<Multiply> running;
    int64_t open_group = 0;
    std::map<Slot, std::vector<Value>> held;  // accumulators by their first register: lane by lane
  };

  std::vector<Value> read_swizzled(const Expr& start, int64_t offset, bool transposed, int rows, int depth,
                                   uint32_t thread, int64_t copies_before);
  [[nodiscard]] std::vector<Value> first_operand(const Instruction& in, const MatrixShape& shape,
                                                 std::span<Value* const> frames, uint32_t first) const;
  void issue(const Instruction& in, const MatrixShape& shape, std::span<Value* const> frames, uint32_t first);
  void wait(int pending, std::span<Value* const> frames, uint32_t first);

  const Dispatch& dispatch_;
  Memory& memory_;
  const TmaUnit& tma_;
  std::span<const Value> fresh_registers_;
  std::map<uint32_t, Wave> waves_;
  int64_t events_ = 0;
};

}  // namespace lanewise::ir::interpreter
