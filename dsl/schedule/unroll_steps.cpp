#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Refusal;
using Renaming = std::unordered_map<ir::Buffer, ir::Buffer>;

void check_can_be_copied(const ir::Plan& plan, const ir::Stage& stage) {
  if (stage.touched || stage.attachment || !stage.companions.empty() || ir::ordered_axis(stage) ||
      ir::scatters(stage) || ir::is_state(plan, stage.results[0].buffer)) {
    throw Refusal(fmt::format(
        "{} must be a compute that no step has changed, and no recurrence, scan, scatter or inner iterate",
        stage.name));
  }
  dsl::check_is_silent(stage);
}

/// `stage` as it runs when the iterate's `step` is `now`, reading the tensors that `latest` names.
ir::Stage at_step(const ir::Stage& stage, const ir::Expr& step, const ir::Expr& now, const Renaming& latest) {
  ir::Rewriter rename([&](const ir::Expr& e) {
    const auto found = latest.find(e->buffer);
    return found == latest.end()
               ? e
               : ir::load(found->second, {e->indices().begin(), e->indices().end()}, e->predicate());
  });
  return ir::map_expressions(stage,
                             [&](const ir::Expr& e) { return rename(ir::substitute(e, {{step, now}})); });
}

}  // namespace

// Where `count` does not divide the steps, the first copies pass the state on unchanged in the first trip.
void Schedule::unroll_steps(const Tensor& result, int count) {
  dsl::Edit::apply(state_, "unroll_steps", {result}, {}, [&](dsl::Edit& edit) {
    constexpr int most = 16;
    if (count < 1 || count > most)
      throw Refusal(fmt::format("a trip takes 1 to {} steps, not {}", most, count));
    const auto& definition = result.buffer()->definition;
    if (!definition || !definition->repetition)
      throw Refusal(fmt::format("{} is not the result of an iterate", result.name()));
    ir::Repetition& loop =
        *std::ranges::find(edit.repetitions(), definition->repetition->step, &ir::Repetition::step);
    const auto [first, end] = ir::stages_of(edit.plan(), loop);
    const auto inside = std::span(edit.stages()).subspan(first, end - first);
    const std::vector<ir::Stage> body(inside.begin(), inside.end());
    for (const ir::Stage& stage : body) check_can_be_copied(edit.plan(), stage);

    const ir::Expr trips = (loop.steps + (count - 1)) / count;
    const ir::Expr start = loop.step * count + loop.steps - trips * count;
    size_t position = first;
    Renaming latest;
    for (int copy = 0; copy + 1 < count; ++copy) {
      std::vector<ir::Buffer> states = loop.states;
      for (ir::Buffer& state : states) state = latest.contains(state) ? latest.at(state) : state;
      for (const ir::Stage& original : body) {
        ir::Stage stage = at_step(original, loop.step, ir::maximum(start + copy, 0), latest);
        for (ir::Result& made : stage.results) {
          const ir::Buffer tensor = made.buffer;
          made.buffer = latest[tensor] = ir::make_buffer({.name = fmt::format("{}_{}", tensor->name, copy),
                                                          .dtype = tensor->dtype,
                                                          .shape = tensor->shape});
          if (const auto next = std::ranges::find(loop.nexts, tensor); next != loop.nexts.end())
            made.value = ir::select(ir::le(0, start + copy), made.value,
                                    ir::load(states[next - loop.nexts.begin()], made.indices));
        }
        stage.name = stage.results[0].buffer->name;
        edit.insert_stage(std::move(stage), position++);
      }
      Renaming passed_on;
      for (size_t n = 0; n < states.size(); ++n) passed_on[loop.states[n]] = latest.at(loop.nexts[n]);
      latest = std::move(passed_on);
    }
    for (const ir::Stage& original : body)
      edit.stages()[position++] = at_step(original, loop.step, start + (count - 1), latest);
    loop.steps = trips;
    edit.step().numbers = {count};
  });
}

}  // namespace lanewise
