#include "codegen/lower/plan/added_stages.h"

namespace lanewise::codegen {

using namespace ir;

AddedStage begin_stage(const std::string& name, const Exprs& shape, LoopId& next_id) {
  AddedStage added = {{.name = name}, {.whole = next_id--}, next_id--, next_id--, next_id--};
  for (const Expr& extent : shape) {
    added.stage.axes.push_back({loop_variable("i", extent), extent, AxisKind::parallel, next_id});
    added.all_axes.parts.push_back(next_id--);
  }
  if (shape.empty()) return added;
  added.stage.loops = {{.id = added.block, .name = "block", .kind = LoopKind::bound, .axis = block_x},
                       {.id = added.thread, .name = "thread", .kind = LoopKind::bound, .axis = thread_x},
                       {.id = added.lane, .name = "lane", .kind = LoopKind::vectorized}};
  return added;
}

}  // namespace lanewise::codegen
