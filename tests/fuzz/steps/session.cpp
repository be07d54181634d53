#include "tests/fuzz/steps/session.h"

#include <algorithm>

#include "ir/support/error.h"

namespace lanewise::fuzz {
namespace {

constexpr int before_any_step = -1;

template <class T>
std::optional<Step::Handle> handle_of(const std::map<Step::Handle, T>& known, const T& item) {
  const auto found = std::ranges::find_if(known, [&](const auto& entry) { return entry.second == item; });
  return found == known.end() ? std::nullopt : std::optional(found->first);
}

template <class T>
std::optional<std::vector<T>> look_up(const std::map<Step::Handle, T>& known,
                                      const std::vector<Step::Handle>& handles) {
  std::vector<T> items;
  for (const Step::Handle& handle : handles) {
    if (!known.contains(handle)) return std::nullopt;
    items.push_back(known.at(handle));
  }
  return items;
}

}  // namespace

Session::Session(Schedule schedule, std::function<bool(const Schedule&)> is_affordable)
    : schedule_(std::move(schedule)), is_affordable_(std::move(is_affordable)) {
  for (const Tensor& tensor : schedule_.tensors()) {
    tensors_.emplace(Step::Handle{before_any_step, static_cast<int>(tensors_.size())}, tensor);
  }
  number_new_loops(before_any_step);
}

Tensors Session::tensors() const {
  Tensors all;
  for (const auto& [handle, tensor] : tensors_) all.push_back(tensor);
  return all;
}

void Session::number_new_loops(int step) {
  new_loops_.clear();
  for (const Tensor& stage : schedule_.stages()) {
    for (const Loop& loop : schedule_.loops(stage)) {
      if (handle_of(loops_, loop)) continue;
      loops_.emplace(Step::Handle{step, static_cast<int>(new_loops_.size())}, loop);
      new_loops_.push_back(loop);
    }
  }
}

Session::Outcome Session::apply(const Action& action, const Tensors& tensors, const Loops& loops,
                                int number) {
  const Schedule before = schedule_;
  try {
    new_tensor_ = action(schedule_, tensors, loops);
  } catch (const ScheduleError&) {
    return Outcome::refused;
  }
  if (is_affordable_ && !is_affordable_(schedule_)) {
    schedule_ = before;
    return Outcome::too_costly;
  }
  if (new_tensor_) tensors_.emplace(Step::Handle{number, 0}, *new_tensor_);
  int copies = 0;
  for (const Tensor& stage : schedule_.stages()) {
    if (!handle_of(tensors_, stage)) tensors_.emplace(Step::Handle{number, ++copies}, stage);
  }
  number_new_loops(number);
  return Outcome::accepted;
}

bool Session::attempt(const std::string& primitive, const Tensors& tensors, const Loops& loops,
                      const Action& action) {
  const Outcome outcome = apply(action, tensors, loops, static_cast<int>(steps_.size()));
  if (outcome == Outcome::refused) ++tallies_[primitive].refused;
  if (outcome != Outcome::accepted) return false;
  ++tallies_[primitive].accepted;
  Step& step = steps_.emplace_back(Step{action});
  for (const Tensor& tensor : tensors) step.tensors.push_back(handle_of(tensors_, tensor).value());
  for (const Loop& loop : loops) step.loops.push_back(handle_of(loops_, loop).value());
  return true;
}

void Session::replay(const Step& step, int number) {
  const std::optional<Tensors> tensors = look_up(tensors_, step.tensors);
  const std::optional<Loops> loops = look_up(loops_, step.loops);
  if (tensors && loops) apply(step.action, *tensors, *loops, number);
}

}  // namespace lanewise::fuzz
