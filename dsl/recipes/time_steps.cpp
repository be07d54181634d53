// A step that reads only near neighbours is repeated a few times in each trip of its iterate. The stencil
// recipe then fuses the copies, so the state goes through memory once for all of them.
#include <algorithm>

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {
namespace {

/// How far the result of a step lies from the elements of the state that it needs. Empty if that is
/// unbounded.
std::optional<int64_t> reach_of_a_step(const Schedule& schedule, const ir::Repetition& loop) {
  constexpr int64_t far = 8;
  const auto [first, end] = ir::stages_of(schedule.plan(), loop);
  std::unordered_map<ir::Buffer, int64_t> reach = {{loop.states[0], 0}};
  for (const ir::Stage& stage : std::span(schedule.plan().stages).subspan(first, end - first)) {
    if (!is_free(stage) || stage.results[0].buffer->shape != loop.states[0]->shape) return {};
    const Structure own(schedule, stage);
    if (!own.is_local()) return {};
    int64_t farthest = 0;
    for (const Read& read : own.reads) {
      for (size_t d = 0; reach.contains(read.buffer) && d < read.indices.size(); ++d) {
        const auto [low, high] = (read.indices[d] - stage.axes[d].var)->range;
        if (low < -far || high > far) return {};
        farthest = std::max(farthest, reach.at(read.buffer) + std::max(-low, high));
      }
    }
    for (const ir::Result& result : stage.results) reach[result.buffer] = farthest;
  }
  return reach.at(loop.nexts[0]);
}

}  // namespace

void unroll_time_steps(Schedule& schedule, Knobs& knobs) {
  for (const Tensor& result : schedule.stages()) {
    const auto& definition = result.buffer()->definition;
    if (!definition || !definition->repetition || definition->repetition->states.size() > 1) continue;
    const ir::Repetition loop =
        *std::ranges::find(schedule.plan().repetitions, definition->repetition->step, &ir::Repetition::step);
    const std::optional<int64_t> reach = reach_of_a_step(schedule, loop);
    if (!reach || loop.steps != definition->repetition->steps || loop.steps->range.high < 2) continue;
    // Each copy recomputes a wider halo in every thread.
    const int64_t usual = *reach == 0 ? 8 : result.shape().size() > 2 || *reach > 2 ? 1 : 4 - *reach;
    const int64_t count = knobs.choose(result.name() + ".steps_per_trip",
                                       {std::min(usual, loop.steps->range.high), 1, 2, 3, 4});
    attempt(schedule, [&] {
      if (count > 1) schedule.unroll_steps(result, static_cast<int>(count));
      return true;
    });
  }
}

}  // namespace lanewise::dsl
