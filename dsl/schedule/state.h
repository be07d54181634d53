#pragma once

#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"

namespace lanewise::dsl {

struct LoopRecord {
  Loop handle;
  std::string fate;  // what became of it, if it is gone
};

struct TensorRecord {
  Tensor tensor;
  std::string fate;      // what became of its stage, if that is gone
  int merged_into = -1;  // the tensor whose stage has its loops now
};

struct ScheduleState {
  ir::Plan plan;
  std::vector<LoopRecord> loops;  // by id
  std::vector<TensorRecord> tensors;
  Trace trace;

  /// Makes a serial loop that no stage has yet.
  ir::PlannedLoop new_loop(std::string name, ir::AxisKind kind);
  /// Gives each axis of `stage` a loop, in order.
  void add_loops(ir::Stage& stage);
};

/// The unscheduled plan: a stage for each compute. Throws DefinitionError.
ScheduleState initial_state(const Arguments& arguments, const ScheduleOptions& options);

}  // namespace lanewise::dsl
