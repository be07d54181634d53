#include "tests/fuzz/online/steps.h"

#include <algorithm>
#include <ranges>

#include "ir/plan/queries.h"
#include "ir/visit.h"
#include "tests/fuzz/online/problems.h"
#include "tests/fuzz/steps/primitives.h"
#include "tests/fuzz/steps/tactics.h"

namespace lanewise::fuzz {
namespace {

/// Who computes a tile of rows.
enum class Unit : uint8_t { thread, threads_along_keys, threads_along_values, wave, warpgroup };

class OnlineSteps {
 public:
  OnlineSteps(const Problem& problem, Session& session, Random& random)
      : problem_(problem), session_(session), random_(random), step_(session, random) {}

  void draw() {
    for (size_t n = 0; n < schedule().stages().size() && n < 12; ++n) {
      const Tensor stage = *(schedule().stages().rbegin() + static_cast<ptrdiff_t>(n));
      for (int tries = 0; tries < 3; ++tries) step_.extract_reduction(stage);
    }
    const int inline_percent = random_.one_of({100, 100, 40});
    for (const Tensor& stage : schedule().stages()) {
      if (ir::is_elementwise(*stage_of(stage)) && random_.percent(inline_percent))
        step_.compute_inline(stage);
    }
    const bool is_generic = random_.percent(15);
    Tensors waiting = schedule().stages();
    std::erase_if(waiting,
                  [&](const Tensor& stage) { return !stage_of(stage)->reducer || is_scores(stage); });
    while (!waiting.empty()) {
      const Tensor host = *std::ranges::max_element(waiting | std::views::reverse, {},
                                                    [](const Tensor& stage) { return stage.shape().size(); });
      std::erase(waiting, host);
      is_generic ? join(waiting, {schedule().loops(host).back()}) : tile(host, waiting);
    }
    if (is_generic) draw_steps(session_, random_);
    for (int blind = random_.one_of({0, 0, 0, 1, 3}); blind > 0; --blind) step_.anything();
  }

 private:
  [[nodiscard]] const Schedule& schedule() const { return session_.schedule(); }
  /// Valid until the next step. Null if the tensor has no stage.
  [[nodiscard]] const ir::Stage* stage_of(const Tensor& tensor) const {
    return ir::producer_of(schedule().plan(), tensor.buffer());
  }
  [[nodiscard]] bool is_scores(const Tensor& tensor) const {
    return stage_of(tensor)->reducer && stage_of(tensor)->axes.back().var->var->name == depth_axis;
  }
  [[nodiscard]] bool uses_matrix_units() const { return unit_ >= Unit::wave; }

  void join(Tensors& waiting, const Loops& places) {
    for (const Tensor& guest : Tensors(waiting.rbegin(), waiting.rend())) {
      if (random_.percent(94) &&
          step_.compute_with(guest, random_.percent(75) ? places[0] : random_.one_of(places)))
        std::erase(waiting, guest);
    }
  }

  void tensorize(const Loop& loop) { step_.tensorize(loop, problem_.precision); }

  void tile(Tensor host, Tensors& waiting) {
    const size_t rank = ir::rank_of(*stage_of(host));
    Loops loops = schedule().loops(host);
    const bool may_use_units = problem_.arguments.size() > 2 &&
                               (problem_.precision == Precision::split ||
                                std::ranges::any_of(problem_.arguments, is_storage_float, &Source::type));
    unit_ = static_cast<Unit>(may_use_units ? random_.one_of({0, 1, 2, 3, 3, 3, 3, 4, 4, 4, 4})
                                            : random_.below(3));
    if (rank < 2) return;
    const bool is_across =
        unit_ == Unit::threads_along_keys || (unit_ == Unit::threads_along_values && rank == 2);
    const int parts = random_.one_of({1, 1, 1, 2, 3}), across = random_.one_of({2, 4, 7, 8, 32});
    const int groups = unit_ == Unit::thread ? random_.one_of({8, 32}) : random_.between(1, 3);
    const int own_rows = unit_ == Unit::warpgroup ? 64
                         : unit_ == Unit::wave    ? random_.one_of({5, 16, 16, 16, 32})
                                                  : random_.one_of({1, 1, 2});
    const int own_keys = uses_matrix_units() ? random_.one_of({16, 32, 32, 64, unit_ == Unit::wave ? 11 : 48})
                                             : random_.one_of({1, 3, 4, 8}) * (is_across ? across : 1);
    const bool interleaves = random_.percent(50);
    const Loops j = step_.split(loops.back(), interleaves ? std::vector<int64_t>{infer, parts, own_keys}
                                                          : std::vector<int64_t>{parts, infer, own_keys});
    if (j.size() < 3) return;
    const Loop &part = j[interleaves ? 1 : 0], &step = j[interleaves ? 0 : 1];
    Loops places = {step, j[2]};
    if (!uses_matrix_units()) places.push_back(part);
    const bool joins_early = parts > 1 || random_.percent(50);
    if (joins_early) join(waiting, places);

    Loops blocks, steps(loops.begin() + static_cast<ptrdiff_t>(rank), loops.end() - 1);
    if (parts > 1 && step_.rfactor(part)) {
      host = session_.new_tensor();
      loops = schedule().loops(host);
      blocks.push_back(loops[0]);
      loops.erase(loops.begin());
    } else {
      steps.insert(steps.begin(), part);
    }
    steps.push_back(step);
    const Loops i = step_.split(loops[1], {infer, groups, own_rows});
    blocks.insert(blocks.end(), {loops[0], i[0]});
    Loops threads = {i[1]}, inner = {i[2]}, keys = {j[2]};
    if (rank > 2) inner.push_back(loops[2]);
    if (is_across || unit_ == Unit::threads_along_values) {
      Loop& shared_out = is_across ? keys[0] : inner.back();
      const Loops pair = step_.split(shared_out, {infer, across});
      shared_out = pair[0];
      threads.push_back(pair.back());
    }
    inner.insert(uses_matrix_units() || random_.percent(30) ? inner.end() : inner.begin(), keys[0]);
    Loops order;
    for (const Loops& level : {blocks, threads, steps, inner})
      order.insert(order.end(), level.begin(), level.end());
    step_.reorder(order);
    const Loop block = step_.fuse(blocks).value_or(blocks.back());
    random_.percent(35) ? step_.persistent(block) : step_.bind(block, block_x);
    step_.bind(threads[0], unit_ == Unit::warpgroup ? warpgroup : unit_ == Unit::wave ? warp : thread_y);
    if (threads.size() > 1) step_.bind(threads[1], thread_x);
    if (!joins_early)
      join(waiting, uses_matrix_units() ? Loops{step} : Loops{step, keys[0], inner.back(), threads[0]});

    const Tensors scores = attach_producers(host, step);
    if (uses_matrix_units() && rank > 2 && random_.percent(92)) tensorize(inner[0]);
    add_caches(host, scores, block, step);
    if (random_.percent(25)) step_.cache_write(host, block);
  }

  /// Returns the scores among them.
  Tensors attach_producers(const Tensor& host, const Loop& step) {
    Tensors attached = {host}, scores;
    const Tensors stages = schedule().stages();
    for (Tensor stage : stages | std::views::reverse) {
      const auto reads_it = [&](const Tensor& reader) {
        return ir::reads(*stage_of(reader), stage.buffer());
      };
      const auto reader = std::ranges::find_if(attached, reads_it);
      if (reader == attached.end() || stage.shape().size() != 3 ||
          (stage_of(stage)->reducer && !is_scores(stage)))
        continue;
      const Space space = random_.percent(uses_matrix_units() ? 90 : 50) ? local : shared;
      if (!step_.compute_at(stage, step, {space})) {
        if (!step_.clone_in(stage, *reader)) continue;
        stage = session_.new_tensor();
        if (!step_.compute_at(stage, step, {space})) continue;
      }
      attached.push_back(stage);
      if (is_scores(stage)) scores.push_back(stage);
    }
    for (const Tensor& stage : scores) {
      if (!uses_matrix_units()) continue;
      const Loops own = schedule().loops(stage);
      const int64_t depth = stage_of(stage)->axes.back().extent->range.high;
      if (depth % 16 != 0 && random_.percent(80)) step_.split(own.back(), {infer, ir::round_up(depth, 16)});
      tensorize(own[random_.percent(80) ? 1 : 0]);
    }
    return scores;
  }

  void add_caches(const Tensor& host, const Tensors& scores, const Loop& block, const Loop& step) {
    const int percent = unit_ == Unit::warpgroup ? 92 : unit_ == Unit::wave ? 70 : 30;
    for (const Source& argument : problem_.arguments) {
      if (!argument.data || argument.shape.size() != 3 || !random_.percent(percent)) continue;
      const Tensor& input = argument.tensor();
      const auto is_query = [&](const Tensor& stage) {
        const ir::Exprs reads = ir::loads_in(*stage_of(stage));
        return std::ranges::any_of(reads, [&](const ir::Expr& read) {
          return read->buffer == input.buffer() && !ir::uses(read, stage_of(stage)->axes[2].var);
        });
      };
      const bool stays = std::ranges::any_of(scores, is_query) && !ir::reads(*stage_of(host), input.buffer());
      const Loop& at = stays && random_.percent(85) ? block : step;
      random_.percent(80) ? step_.cache_shared(input, at, {}) : step_.cache_shared(input, at);
    }
    if (random_.percent(75)) step_.pipeline(step);
    if (!scores.empty() && uses_matrix_units() && random_.percent(55)) step_.overlap(random_.one_of(scores));
  }

  const Problem& problem_;
  Session& session_;
  Random& random_;
  Primitives step_;
  Unit unit_ = Unit::thread;
};

}  // namespace

void draw_online_steps(const Problem& problem, Session& session, Random& random) {
  OnlineSteps(problem, session, random).draw();
}

}  // namespace lanewise::fuzz
