#include <algorithm>

#include "ir/nest/nest.h"
#include "ir/visit.h"

namespace lanewise::ir {

Stage fill_stage(const Buffer& tensor, const Exprs& positions, const Expr& value) {
  constexpr int64_t threads = 128, vector_bytes = 16;
  Stage stage = {.name = tensor->name, .results = {{tensor, positions, value}}};
  Fuse all = {.whole = invent_loop_id()};
  for (size_t d = 0; d < positions.size(); ++d) {
    all.parts.push_back(invent_loop_id());
    stage.axes.push_back({positions[d], tensor->shape[d], AxisKind::parallel, all.parts.back()});
  }
  if (positions.empty()) return stage;
  stage.loops = {{.id = invent_loop_id(), .name = "block", .kind = LoopKind::bound, .axis = block_x},
                 {.id = invent_loop_id(), .name = "thread", .kind = LoopKind::bound, .axis = thread_x},
                 {.id = invent_loop_id(), .name = "lane", .kind = LoopKind::vectorized}};
  stage.rewrites = {all, Split{all.whole,
                               {stage.loops[0].id, stage.loops[1].id, stage.loops[2].id},
                               {inferred_factor, threads, vector_bytes / size_of(tensor->dtype)}}};
  return stage;
}

std::vector<Stage> fills_before(const Stage& stage) {
  std::vector<Stage> fills;
  for (const Result& result : stage.results) {
    if (result.scatter && result.scatter->initial.defined())
      fills.push_back(fill_stage(result.buffer, result.scatter->positions, result.scatter->initial));
  }
  return fills;
}

}  // namespace lanewise::ir
