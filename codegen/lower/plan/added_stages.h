#pragma once

#include "ir/plan/plan.h"

namespace lanewise::codegen {

/// The start of an elementwise launch that lowering adds to a plan. The caller adds its results and, unless
/// it has no axes, the rewrites that lead from `all_axes` to the three loops.
struct AddedStage {
  ir::Stage stage;
  ir::Fuse all_axes;
  ir::LoopId block = 0, thread = 0, lane = 0;
};

AddedStage begin_stage(const std::string& name, const ir::Exprs& shape);

}  // namespace lanewise::codegen
