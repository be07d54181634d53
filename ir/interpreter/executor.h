#pragma once

#include <vector>

#include "ir/interpreter/tma_unit.h"

namespace lanewise::ir::interpreter {

struct PendingCopy {
  const Place* place;
  int64_t offset;
  Value value;
  int64_t group;
};

struct Thread {
  uint32_t id = 0;  // in the launch
  int32_t position = 0;
  Value* frame = nullptr;
  std::vector<PendingCopy> copies;
  int64_t open_group = 0;
  bool is_parked = false;  // at a barrier, or at its end
};

/// Runs one thread's instructions until it ends, or needs other threads. Throws Fault.
void run_until_pause(Thread& thread, const Dispatch& dispatch, Memory& memory, TmaUnit& tma);

}  // namespace lanewise::ir::interpreter
