#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "dsl/schedule/state.h"
#include "ir/nest/nest.h"

namespace lanewise::dsl {

/// A loop's place in a plan.
struct LoopPlace {
  size_t stage = 0;
  size_t position = 0;
};

/// Throw ir::Refusal for a handle that is stale or of another schedule.
LoopPlace find_loop(const ScheduleState& state, const Loop& loop);
int find_tensor(const ScheduleState& state, const Tensor& tensor);
size_t find_stage(const ScheduleState& state, const Tensor& tensor);

/// One schedule step in progress. A primitive changes the plan through it and throws ir::Refusal to give up;
/// `apply` then checks that the launches which it changed still make sense, or undoes everything.
class Edit {
 public:
  /// Runs `change` as the step `primitive`, whose subject is `tensors` and `loops`. Throws ScheduleError.
  static void apply(std::shared_ptr<ScheduleState>& state, const std::string& primitive,
                    const std::vector<Tensor>& tensors, const std::vector<Loop>& loops,
                    const std::function<void(Edit&)>& change);

  [[nodiscard]] const ScheduleState& state() const { return state_; }
  [[nodiscard]] const ir::Plan& plan() const { return state_.plan; }
  [[nodiscard]] const ir::Stage& stage_of(const Loop& loop) const;
  Trace::Step& step() { return step_; }

  /// A stage that the step is about to change.
  ir::Stage& stage(size_t index);
  /// The same, for a step that schedules the stage, so that no recipe will.
  ir::Stage& schedule(size_t index);
  ir::PlannedLoop& loop(const Loop& handle);
  /// For steps that add, move or remove stages.
  std::vector<ir::Stage>& stages();
  /// Gives the axes of a new stage their loops. The step returns those, and the stage's tensor.
  Tensor insert_stage(ir::Stage stage, size_t position);
  /// Retires the loops of a stage that will have none. Refuses if something hangs on them.
  void dissolve(const ir::Stage& stage, const std::string& fate);
  /// Cheaper than `stages`, as the last change of a step.
  void remove_stage(size_t index);
  std::vector<ir::Cache>& caches();
  std::vector<ir::Repetition>& repetitions();
  /// Asks that the launch which runs this stage be checked.
  void recheck(const ir::Stage& stage);
  void recheck_readers(const ir::Buffer& buffer);
  /// Asks for a check that something under the attachment's loop reads the tile of `origin`.
  void expect_tile(const ir::Buffer& origin, std::string complaint);

  ir::PlannedLoop new_loop(std::string name, ir::AxisKind kind);
  /// Records that the step returns this loop.
  Loop give(const ir::PlannedLoop& loop);
  Tensor add_tensor(const ir::Buffer& buffer);
  void retire(ir::LoopId loop, std::string fate);
  void retire(const Tensor& tensor, std::string fate, int merged_into = -1);

  /// Calls `visit` on everything that is attached at a loop.
  void for_each_attachment(ir::LoopId at,
                           const std::function<void(ir::Attachment&, const std::string& name)>& visit);

 private:
  explicit Edit(ScheduleState& state);
  void check() const;
  void undo();

  ScheduleState& state_;
  Trace::Step step_;
  size_t loop_count_, tensor_count_;
  std::map<size_t, ir::Stage> saved_stages_;
  std::optional<std::vector<ir::Stage>> saved_stage_list_;
  std::optional<std::pair<size_t, ir::Stage>> removed_stage_;
  std::optional<std::vector<ir::Cache>> saved_caches_;
  std::optional<std::vector<ir::Repetition>> saved_repetitions_;
  std::vector<std::function<void()>> on_success_;
  std::vector<ir::Buffer> changed_;  // a result of each stage to check
  std::optional<std::pair<ir::Buffer, std::string>> expected_tile_;
};

}  // namespace lanewise::dsl
