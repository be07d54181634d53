#include "tests/fuzz/steps/tactics.h"

#include <algorithm>

#include "ir/plan/queries.h"
#include "tests/fuzz/steps/primitives.h"

namespace lanewise::fuzz {
namespace {

void append(Loops& loops, const Loops& more) { loops.insert(loops.end(), more.begin(), more.end()); }

/// The levels of a tiled stage, outermost first.
struct Tiling {
  Loops blocks, serial, threads, reduction_outer, reduction_inner, inner;
};

class Tactics {
 public:
  Tactics(Session& session, Random& random) : session_(session), random_(random), step_(session, random) {}

  void draw() {
    if (random_.percent(12)) return blind_steps(random_.between(3, 25));
    for (const Tensor& stage : schedule().stages()) restructure(stage);
    const Tensors stages = schedule().stages();
    for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) place(*stage);
    for (const Tensor& stage : schedule().stages()) {
      if (stage_of(stage) != nullptr && stage_of(stage)->touched) add_caches(stage);
    }
    blind_steps(random_.one_of({0, 0, 0, 1, 2, 5}));
  }

 private:
  [[nodiscard]] const Schedule& schedule() const { return session_.schedule(); }

  /// Valid until the next step. Null if the tensor has no stage any more.
  [[nodiscard]] const ir::Stage* stage_of(const Tensor& tensor) const {
    return ir::PlanIndex(schedule().plan()).producer(tensor.buffer());
  }

  [[nodiscard]] Loops loops_where(const Tensor& tensor,
                                  const std::function<bool(const ir::PlannedLoop&)>& holds) const {
    Loops found;
    for (const Loop& loop : schedule().loops(tensor)) {
      if (holds(*std::ranges::find(stage_of(tensor)->loops, loop.id, &ir::PlannedLoop::id)))
        found.push_back(loop);
    }
    return found;
  }
  [[nodiscard]] Loops loops_of_kind(const Tensor& tensor, ir::AxisKind kind) const {
    return loops_where(tensor, [=](const ir::PlannedLoop& loop) { return loop.axis_kind == kind; });
  }
  [[nodiscard]] Loops scalar_loops(const Tensor& tensor) const {
    return loops_where(tensor,
                       [](const ir::PlannedLoop& loop) { return loop.kind != ir::LoopKind::vectorized; });
  }

  [[nodiscard]] Tensors read_by(const Tensor& tensor) const {
    Tensors sources = session_.tensors();
    std::erase_if(sources, [&](const Tensor& source) {
      return source == tensor || !ir::reads(*stage_of(tensor), source.buffer());
    });
    return sources;
  }

  [[nodiscard]] Tensors readers_of(const Tensor& tensor) const {
    Tensors readers = schedule().stages();
    std::erase_if(readers,
                  [&](const Tensor& stage) { return std::ranges::count(read_by(stage), tensor) == 0; });
    return readers;
  }

  /// The tensor's own loops and those of the stages that it is attached to.
  [[nodiscard]] Loops loops_around(const Tensor& tensor) const {
    Loops loops = scalar_loops(tensor);
    const std::optional<ir::Attachment>& attachment = stage_of(tensor)->attachment;
    if (!attachment) return loops;
    for (const Tensor& host : schedule().stages()) {
      if (std::ranges::count(stage_of(host)->loops, attachment->at, &ir::PlannedLoop::id) == 0) continue;
      Loops outer = loops_around(host);
      const auto at = std::ranges::find(outer, attachment->at, &Loop::id);
      if (at != outer.end()) outer.erase(at + 1, outer.end());
      append(outer, loops);
      return outer;
    }
    return loops;
  }

  void blind_steps(int count) {
    while (count-- > 0) step_.anything();
  }

  void take_companions(const Tensor& host) {
    for (const Tensor& guest : random_.shuffled(schedule().stages())) {
      if (stage_of(host) == nullptr || guest == host || random_.percent(30)) continue;
      const Loops places = scalar_loops(host);
      if (!places.empty()) step_.compute_with(guest, random_.one_of(places));
    }
  }

  void restructure(const Tensor& tensor) {
    if (stage_of(tensor) == nullptr) return;
    if (!readers_of(tensor).empty() && random_.percent(18) && step_.compute_inline(tensor)) return;
    if (tensor != schedule().stages().front() && random_.percent(15) && step_.reverse_compute_inline(tensor))
      return;
    if (random_.percent(25)) step_.extract_reduction(tensor);
    if (const Tensors readers = readers_of(tensor); readers.size() > 1 && random_.percent(25))
      step_.clone_in(tensor, random_.one_of(readers));
    if (random_.percent(25)) take_companions(tensor);
    if (stage_of(tensor) == nullptr) return;
    const Loops reductions = loops_of_kind(tensor, ir::AxisKind::reduction);
    if (!reductions.empty() && random_.percent(18))
      step_.rfactor(random_.one_of(step_.split(random_.one_of(reductions))));
  }

  void place(const Tensor& tensor) {
    if (stage_of(tensor) == nullptr || random_.percent(12)) return;
    const Tensors readers = readers_of(tensor);
    if (!readers.empty() && stage_of(readers.back())->touched) {
      const Loops places = loops_around(readers.back());
      for (int tries = 0; tries < 3 && !places.empty() && random_.percent(80); ++tries) {
        if (step_.compute_at(tensor, random_.one_of(places))) return tile(tensor, false);
      }
    }
    tile(tensor, true);
    if (random_.percent(25)) take_companions(tensor);
    for (const Tensor& reader : readers) {
      if (stage_of(tensor) == nullptr || stage_of(reader) == nullptr) continue;
      const Loops places = scalar_loops(tensor);
      if (!ir::is_elementwise(*stage_of(reader)) || places.empty()) continue;
      for (int tries = 0; tries < 2; ++tries) {
        if (step_.reverse_compute_at(reader, random_.one_of(places))) return;
      }
    }
  }

  /// Splits a parallel loop over the levels. `threads` is how many it may still use.
  void tile_parallel(const Loop& loop, int& threads, Tiling& tiling) {
    std::vector<int64_t> factors = {infer};
    std::vector<Loops*> levels = {&tiling.blocks};
    const auto add_level = [&](Loops& level, int factor) {
      factors.push_back(factor);
      levels.push_back(&level);
    };
    if (random_.percent(25))
      add_level(random_.percent(50) ? tiling.serial : tiling.inner, random_.between(2, 4));
    if (threads > 1 && tiling.threads.size() < 3 && random_.percent(75)) {
      add_level(tiling.threads, std::min(threads, random_.one_of({2, 3, 4, 4, 5, 8, 8, 16, 32})));
      threads /= static_cast<int>(factors.back());
    }
    if (random_.percent(tiling.inner.size() < 2 ? 55 : 10))
      add_level(tiling.inner, random_.one_of({2, 2, 3, 4, 4, 4, 8}));
    const Loops parts = factors.size() > 1 ? step_.split(loop, factors) : Loops{loop};
    for (size_t n = 0; n < parts.size(); ++n) levels[n]->insert(levels[n]->begin(), parts[n]);
  }

  void tile_reduction(const Loop& loop, bool is_ordered, int& threads, Tiling& tiling) {
    if (!is_ordered && threads > 1 && tiling.threads.size() < 3 && random_.percent(35)) {
      const int width = std::min(threads, random_.one_of({2, 3, 4, 7, 8, 16, 32, 33, 64, 96}));
      const Loops parts = step_.split(loop, {infer, width, random_.one_of({1, 1, 2, 4})});
      threads /= width;
      tiling.reduction_outer.push_back(parts[0]);
      if (parts.size() == 1) return;
      tiling.threads.push_back(parts[1]);
      tiling.reduction_inner.push_back(parts[2]);
      return;
    }
    const Loops parts =
        random_.percent(65) ? step_.split(loop, {infer, random_.one_of({2, 3, 4, 4, 8})}) : Loops{loop};
    (is_ordered ? tiling.reduction_inner : tiling.reduction_outer).push_back(parts[0]);
    if (parts.size() > 1) tiling.reduction_inner.push_back(parts[1]);
  }

  void bind_all(const Loops& loops, std::vector<ThreadAxis> axes) {
    if (random_.percent(15)) axes = random_.shuffled(axes);
    for (size_t n = 0; n < std::min(loops.size(), axes.size()); ++n) {
      if (random_.percent(92)) step_.bind(loops[loops.size() - 1 - n], axes[n]);
    }
  }

  void tile(const Tensor& tensor, bool is_launch) {
    if (!is_launch && random_.percent(30)) return;
    Tiling tiling;
    int threads = is_launch || random_.percent(60) ? random_.one_of({16, 32, 64, 128}) : 1;
    Loops parallel = loops_of_kind(tensor, ir::AxisKind::parallel);
    if (parallel.size() > 1 && random_.percent(25)) {
      const int first = random_.below(parallel.size() - 1);
      step_.fuse({parallel[first], parallel[first + 1]});
      parallel = loops_of_kind(tensor, ir::AxisKind::parallel);
    }
    for (const Loop& loop : loops_of_kind(tensor, ir::AxisKind::ordered))
      tile_reduction(loop, true, threads, tiling);
    const Loops ordered = std::exchange(tiling.reduction_inner, {});
    for (const Loop& loop : loops_of_kind(tensor, ir::AxisKind::reduction))
      tile_reduction(loop, false, threads, tiling);
    for (auto loop = parallel.rbegin(); loop != parallel.rend(); ++loop)
      tile_parallel(*loop, threads, tiling);

    std::vector<Loops> levels = {tiling.blocks,          tiling.serial,          tiling.threads, ordered,
                                 tiling.reduction_outer, tiling.reduction_inner, tiling.inner};
    if (random_.percent(35)) {
      const int level = random_.below(levels.size() - 1);
      std::swap(levels[level], levels[random_.between(level + 1, static_cast<int>(levels.size()) - 1)]);
    }
    Loops order;
    for (const Loops& level : levels) append(order, level);
    if (order.size() > 1) step_.reorder(order);
    if (is_launch) bind_all(tiling.blocks, {block_x, block_y, block_z});
    bind_all(tiling.threads, random_.percent(88) ? std::vector{thread_x, thread_y, thread_z}
                                                 : std::vector{lane, warp, warpgroup});
    Loops small = tiling.reduction_inner;
    append(small, tiling.inner);
    for (const Loop& loop : small) {
      if (loop == small.back() && random_.percent(55))
        step_.vectorize(loop);
      else if (random_.percent(25))
        step_.unroll(loop);
    }
  }

  void add_caches(const Tensor& tensor) {
    const Loops places = loops_around(tensor);
    if (places.empty()) return;
    const int outer = random_.below(places.size());
    const int inner = random_.between(outer, static_cast<int>(places.size()) - 1);
    bool cached_outer = false, cached_inner = false;
    for (Tensor source : read_by(tensor)) {
      if (random_.percent(45)) {
        const std::optional<Tensor> copy = step_.cache_shared(source, places[outer]);
        source = copy.value_or(source);
        cached_outer |= copy.has_value();
      }
      if (random_.percent(30)) cached_inner |= step_.cache_local(source, places[inner]).has_value();
    }
    if (cached_outer && random_.percent(60)) step_.pipeline(places[outer]);
    if (cached_inner && random_.percent(50)) step_.pipeline(places[inner]);
    const Loops own = scalar_loops(tensor);
    if (!own.empty() && random_.percent(25)) step_.cache_write(tensor, random_.one_of(own));
  }

  Session& session_;
  Random& random_;
  Primitives step_;
};

}  // namespace

void draw_steps(Session& session, Random& random) { Tactics(session, random).draw(); }

}  // namespace lanewise::fuzz
