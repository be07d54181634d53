#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dsl/schedule/schedule.h"

namespace lanewise::fuzz {

using Loops = std::vector<Loop>;
using Tensors = std::vector<Tensor>;

/// Applies a primitive to the given handles, and returns the tensor that it made, if any.
using Action = std::function<std::optional<Tensor>(Schedule&, const Tensors&, const Loops&)>;

/// An accepted step. Its handles are numbered by the step that made them, so that the others can be replayed
/// without it.
struct Step {
  using Handle = std::pair<int, int>;
  Action action;
  std::vector<Handle> tensors, loops;
};

struct Tally {
  int64_t accepted = 0, refused = 0;
};

/// A schedule, with a record of the steps that were tried on it.
class Session {
 public:
  /// A step that is accepted, but whose result `is_affordable` rejects, is taken back and not counted.
  explicit Session(Schedule schedule, std::function<bool(const Schedule&)> is_affordable = {});

  /// False if the step was refused.
  bool attempt(const std::string& primitive, const Tensors& tensors, const Loops& loops,
               const Action& action);
  /// Applies a step of another session, where it was the `number`th, if its handles exist and it is accepted.
  void replay(const Step& step, int number);

  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::map<std::string, Tally>& tallies() const { return tallies_; }
  /// Every tensor that a step can name, the copies that earlier steps made included.
  [[nodiscard]] Tensors tensors() const;
  /// What the last accepted step made.
  [[nodiscard]] const Loops& new_loops() const { return new_loops_; }
  [[nodiscard]] const Tensor& new_tensor() const { return *new_tensor_; }

 private:
  enum class Outcome : uint8_t { accepted, refused, too_costly };
  Outcome apply(const Action& action, const Tensors& tensors, const Loops& loops, int number);
  void number_new_loops(int step);

  Schedule schedule_;
  std::function<bool(const Schedule&)> is_affordable_;
  std::vector<Step> steps_;
  std::map<std::string, Tally> tallies_;
  std::map<Step::Handle, Loop> loops_;
  std::map<Step::Handle, Tensor> tensors_;
  Loops new_loops_;
  std::optional<Tensor> new_tensor_;
};

}  // namespace lanewise::fuzz
