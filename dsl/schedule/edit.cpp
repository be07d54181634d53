#include "dsl/schedule/edit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "dsl/schedule/primitive_table.h"
#include "ir/support/error.h"
#include "ir/support/interrupt.h"
#include "ir/support/large_stack.h"

namespace lanewise::dsl {
namespace {

using ir::Refusal;

std::string describe(const ScheduleState& state, const std::string& primitive,
                     const std::vector<Tensor>& tensors, const std::vector<Loop>& loops,
                     const Refusal& refusal) {
  std::vector<std::string> subjects;
  for (const Tensor& tensor : tensors) subjects.push_back(tensor.name());
  for (const Loop& loop : loops) subjects.push_back(loop.name);
  std::string message = fmt::format("{}({}): {}", primitive, fmt::join(subjects, ", "), refusal.what());

  std::vector<ir::LoopId> places = {refusal.loop.value_or(-1)};
  for (const Loop& loop : loops) {
    if (std::ranges::count(state.loops, loop, &LoopRecord::handle) > 0) places.push_back(loop.id);
  }
  const ir::PlanIndex index(state.plan);
  for (const Tensor& tensor : tensors) {
    const ir::Stage* stage = index.producer(tensor.buffer());
    if (stage != nullptr && !stage->loops.empty()) places.push_back(stage->loops[0].id);
  }
  for (const ir::LoopId place : places) {
    if (index.owner(place) != nullptr) return message + "\n\n" + ir::to_string(state.plan, place);
  }
  return message;
}

}  // namespace

LoopPlace find_loop(const ScheduleState& state, const Loop& loop) {
  if (loop.id < 0 || loop.id >= std::ssize(state.loops) || state.loops[loop.id].handle != loop) {
    throw Refusal(fmt::format("the loop {} belongs to another schedule", loop.name));
  }
  for (size_t stage = 0; stage < state.plan.stages.size(); ++stage) {
    const auto& loops = state.plan.stages[stage].loops;
    const auto found = std::ranges::find(loops, loop.id, &ir::PlannedLoop::id);
    if (found != loops.end()) return {stage, static_cast<size_t>(found - loops.begin())};
  }
  throw Refusal(fmt::format("the loop {} no longer exists: {}", loop.name, state.loops[loop.id].fate));
}

int find_tensor(const ScheduleState& state, const Tensor& tensor) {
  const auto found = std::ranges::find(state.tensors, tensor, &TensorRecord::tensor);
  if (found == state.tensors.end())
    throw Refusal(fmt::format("{} is not a part of this schedule", tensor.name()));
  return static_cast<int>(found - state.tensors.begin());
}

size_t find_stage(const ScheduleState& state, const Tensor& tensor) {
  const TensorRecord& record = state.tensors[find_tensor(state, tensor)];
  if (record.merged_into >= 0) return find_stage(state, state.tensors[record.merged_into].tensor);
  const auto& stages = state.plan.stages;
  if (const ir::Stage* stage = ir::producer_of(state.plan, tensor.buffer())) return stage - stages.data();
  const std::string why = !record.fate.empty() ? record.fate
                          : tensor.buffer()->space == Space::global
                              ? "it is an input"
                              : "it is a copy, which the compiler fills";
  throw Refusal(fmt::format("{} has no loops: {}", tensor.name(), why));
}

Edit::Edit(ScheduleState& state)
    : state_(state), loop_count_(state.loops.size()), tensor_count_(state.tensors.size()) {}

void Edit::apply(std::shared_ptr<ScheduleState>& state, const std::string& primitive,
                 const std::vector<Tensor>& tensors, const std::vector<Loop>& loops,
                 const std::function<void(Edit&)>& change) {
  InterruptScope::check();
  if (state.use_count() > 1) state = std::make_shared<ScheduleState>(*state);
  Edit edit(*state);
  const auto refuse = [&](const Refusal& refusal) {
    edit.undo();
    throw ScheduleError(
        ir::with_large_stack([&] { return describe(*state, primitive, tensors, loops, refusal); }));
  };
  try {
    edit.step_.primitive = primitive;
    for (const Tensor& tensor : tensors)
      edit.step_.tensors.push_back({find_tensor(*state, tensor), tensor.name()});
    for (const Loop& loop : loops) edit.step_.loops.push_back({loop.id, loop.name});
    ir::with_large_stack([&] {
      change(edit);
      edit.check();
    });
  } catch (const Refusal& refusal) {
    refuse(refusal);
  } catch (const DefinitionError& error) {
    refuse(Refusal(error.what()));
  } catch (...) {
    edit.undo();
    throw;
  }
  ir::invariant(primitive_of(edit.step_) != nullptr, "a step that is not in the table of primitives");
  for (const auto& finish : edit.on_success_) finish();
  state->trace.steps.push_back(std::move(edit.step_));
}

void Edit::check() const {
  const ir::PlanIndex index(state_.plan);
  std::set<const ir::Stage*> roots;
  for (const ir::Buffer& result : changed_) {
    if (const ir::Stage* stage = index.producer(result)) roots.insert(&index.root_of(*stage));
  }
  bool has_attached_stages = false;
  for (const ir::Stage& stage : state_.plan.stages) {
    // This refuses one that lies too deep, as it may once a stage around it has moved.
    has_attached_stages |= &index.root_of(stage) != &stage;
  }
  bool has_tile = false;
  for (const ir::Stage* root : roots) {
    // Plain loops over a formula cannot fail, and a long chain is inlined into one stage step by step.
    if (!root->touched && !root->reducer && !has_attached_stages) continue;
    const ir::Nest nest = ir::build_nest(index, *root, 32);
    for (const ir::Stage& fill : ir::fills_before(*root)) ir::build_nest(index, fill, 32);
    has_tile |=
        expected_tile_ && std::ranges::count(nest.tiles, expected_tile_->first, &ir::Tile::origin) > 0;
    // The step must be as good on a machine with wider waves.
    if (std::ranges::count(nest.bound, lane, &ir::BoundLoop::axis) > 0) ir::build_nest(index, *root, 64);
  }
  if (expected_tile_ && !has_tile) throw Refusal(expected_tile_->second);
}

void Edit::undo() {
  if (removed_stage_) {
    state_.plan.stages.insert(state_.plan.stages.begin() + static_cast<ptrdiff_t>(removed_stage_->first),
                              removed_stage_->second);
  }
  if (saved_stage_list_) state_.plan.stages = std::move(*saved_stage_list_);
  for (auto& [index, stage] : saved_stages_) state_.plan.stages[index] = std::move(stage);
  if (saved_caches_) state_.plan.caches = std::move(*saved_caches_);
  if (saved_repetitions_) state_.plan.repetitions = std::move(*saved_repetitions_);
  state_.loops.resize(loop_count_);
  state_.tensors.erase(state_.tensors.begin() + static_cast<ptrdiff_t>(tensor_count_), state_.tensors.end());
}

const ir::Stage& Edit::stage_of(const Loop& loop) const {
  return plan().stages[find_loop(state_, loop).stage];
}

ir::Stage& Edit::stage(size_t index) {
  ir::Stage& stage = state_.plan.stages[index];
  if (!saved_stage_list_) saved_stages_.try_emplace(index, stage);
  recheck(stage);
  return stage;
}

ir::Stage& Edit::schedule(size_t index) {
  ir::Stage& scheduled = stage(index);
  scheduled.touched = true;
  return scheduled;
}

ir::PlannedLoop& Edit::loop(const Loop& handle) {
  const auto [index, position] = find_loop(state_, handle);
  return schedule(index).loops[position];
}

std::vector<ir::Stage>& Edit::stages() {
  if (!saved_stage_list_) saved_stage_list_ = state_.plan.stages;
  return state_.plan.stages;
}

Tensor Edit::insert_stage(ir::Stage stage, size_t position) {
  stage.loops.clear();
  for (ir::Axis& axis : stage.axes) {
    stage.loops.push_back(new_loop(axis.var->var->name, axis.kind));
    axis.loop = give(stage.loops.back()).id;
  }
  Tensor tensor = add_tensor(stage.results[0].buffer);
  for (const ir::Result& other : std::span(stage.results).subspan(1)) add_tensor(other.buffer);
  recheck(stage);
  stages().insert(stages().begin() + static_cast<ptrdiff_t>(position), std::move(stage));
  return tensor;
}

void Edit::dissolve(const ir::Stage& stage, const std::string& fate) {
  for (const ir::PlannedLoop& loop : stage.loops) {
    for_each_attachment(loop.id, [&](ir::Attachment&, const std::string& tile) {
      throw Refusal(fmt::format("{} is attached at {}, a loop that would be gone", tile, loop.name), loop.id);
    });
    retire(loop.id, fmt::format("{} {}", stage.name, fate));
  }
}

void Edit::remove_stage(size_t index) {
  std::vector<ir::Stage>& list = state_.plan.stages;
  removed_stage_.emplace(index, std::move(list[index]));
  list.erase(list.begin() + static_cast<ptrdiff_t>(index));
}

std::vector<ir::Cache>& Edit::caches() {
  if (!saved_caches_) saved_caches_ = state_.plan.caches;
  return state_.plan.caches;
}

std::vector<ir::Repetition>& Edit::repetitions() {
  if (!saved_repetitions_) saved_repetitions_ = state_.plan.repetitions;
  return state_.plan.repetitions;
}

void Edit::recheck(const ir::Stage& stage) { changed_.push_back(stage.results.back().buffer); }

void Edit::recheck_readers(const ir::Buffer& buffer) {
  for (const ir::Stage& reader : state_.plan.stages) {
    if (ir::reads(reader, buffer)) recheck(reader);
  }
}

void Edit::expect_tile(const ir::Buffer& origin, std::string complaint) {
  expected_tile_.emplace(origin, std::move(complaint));
}

ir::PlannedLoop Edit::new_loop(std::string name, ir::AxisKind kind) {
  return state_.new_loop(std::move(name), kind);
}

Loop Edit::give(const ir::PlannedLoop& loop) {
  step_.new_loops.push_back({loop.id, loop.name});
  return state_.loops[loop.id].handle;
}

Tensor Edit::add_tensor(const ir::Buffer& buffer) {
  step_.new_tensors.push_back({static_cast<int>(state_.tensors.size()), buffer->name});
  state_.tensors.push_back({Tensor(buffer)});
  return state_.tensors.back().tensor;
}

void Edit::retire(ir::LoopId loop, std::string fate) {
  on_success_.emplace_back([this, loop, fate = std::move(fate)] { state_.loops[loop].fate = fate; });
}

void Edit::retire(const Tensor& tensor, std::string fate, int merged_into) {
  on_success_.emplace_back([this, record = TensorRecord{tensor, std::move(fate), merged_into}] {
    state_.tensors[find_tensor(state_, record.tensor)] = record;
  });
}

void Edit::for_each_attachment(ir::LoopId at,
                               const std::function<void(ir::Attachment&, const std::string&)>& visit) {
  for (size_t n = 0; n < plan().stages.size(); ++n) {
    for (const auto member : {&ir::Stage::attachment, &ir::Stage::write_cache}) {
      const std::optional<ir::Attachment>& attachment = plan().stages[n].*member;
      if (attachment && attachment->at == at) visit(*(stage(n).*member), plan().stages[n].name);
    }
    for (size_t c = 0; c < plan().stages[n].companions.size(); ++c) {
      const ir::Companion& companion = plan().stages[n].companions[c];
      if (companion.attachment.at == at) visit(stage(n).companions[c].attachment, companion.name);
    }
  }
  for (size_t n = 0; n < plan().caches.size(); ++n) {
    if (plan().caches[n].attachment.at == at) visit(caches()[n].attachment, plan().caches[n].copy->name);
  }
}

}  // namespace lanewise::dsl
