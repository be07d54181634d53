#pragma once

#include <map>

#include "ir/interpreter/dispatch.h"

namespace lanewise::ir::interpreter {

/// The TMA copies and the mbarriers of one block. A copy completes as late as it may.
class TmaUnit {
 public:
  TmaUnit(const Dispatch& dispatch, Memory& memory) : dispatch_(dispatch), memory_(memory) {}

  /// What one thread does: its frame and its number in the launch. False if it must wait, and try again.
  bool run(const Instruction& in, const Value* frame, uint32_t thread);

  /// Grows whenever something happens that another thread may be waiting for.
  [[nodiscard]] int64_t events() const { return events_; }
  /// How many have started. They are numbered from 1.
  [[nodiscard]] int64_t copies() const { return copies_; }
  /// The number of the one that last filled an element, or 0.
  [[nodiscard]] int64_t last_copy_to(const Buffer& tile, int64_t element) const;

 private:
  struct Transfer {
    const Place *tile, *tensor;
    int64_t in_tile, in_tensor;
    Value value;
  };
  struct MbarrierState {
    int64_t count = 0, missing = 0, bytes = 0, phase = 0;
    std::vector<Transfer> loads;
  };

  MbarrierState& state_of(const Expr& place, int64_t offset);
  bool act(const Mbarrier& mbarrier, int64_t offset, int64_t value);
  void start(const TmaCopy& copy, const Instruction& in, const Value* frame, uint32_t thread);
  void finish_stores(uint32_t thread);

  const Dispatch& dispatch_;
  Memory& memory_;
  std::map<std::pair<const BufferNode*, int64_t>, MbarrierState> mbarriers_;
  std::map<uint32_t, std::vector<Transfer>> stores_;  // by thread
  std::map<const BufferNode*, std::vector<int64_t>> last_copy_;
  int64_t events_ = 0, copies_ = 0;
};

}  // namespace lanewise::ir::interpreter
