#include "codegen/lower/plan/added_stages.h"

#include "ir/plan/queries.h"

namespace lanewise::codegen {

using namespace ir;

AddedStage begin_stage(const std::string& name, const Exprs& shape) {
  AddedStage added = {
      {.name = name}, {.whole = invent_loop_id()}, invent_loop_id(), invent_loop_id(), invent_loop_id()};
  for (const Expr& extent : shape) {
    added.stage.axes.push_back({loop_variable("i", extent), extent, AxisKind::parallel, invent_loop_id()});
    added.all_axes.parts.push_back(added.stage.axes.back().loop);
  }
  if (shape.empty()) return added;
  added.stage.loops = {{.id = added.block, .name = "block", .kind = LoopKind::bound, .axis = block_x},
                       {.id = added.thread, .name = "thread", .kind = LoopKind::bound, .axis = thread_x},
                       {.id = added.lane, .name = "lane", .kind = LoopKind::vectorized}};
  return added;
}

}  // namespace lanewise::codegen
