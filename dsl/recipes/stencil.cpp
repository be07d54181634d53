// Each thread walks down a strip of the output a few columns wide. It keeps a sliding window of every input
// and producer in registers, so nothing goes through shared memory and no thread waits for another.
#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "dsl/recipes/product_axes.h"
#include "dsl/recipes/recipe.h"
#include "ir/affine.h"
#include "ir/plan/queries.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

constexpr size_t most_fused_stages = 16;
constexpr int64_t most_unrolled_work = 4096;
constexpr int64_t most_unrolled_terms = 1024;

/// The root, then the producers that only it and they read, consumers first.
std::vector<Structure> fusable_stages(const Recipe& recipe) {
  std::vector<Structure> group = {recipe.root};
  const std::vector<ir::Stage>& stages = recipe.s.plan().stages;
  for (auto stage = stages.rbegin(); stage != stages.rend() && group.size() < most_fused_stages; ++stage) {
    const auto is_member = [&](const ir::Stage* other) {
      return std::ranges::any_of(
          group, [&](const Structure& member) { return ir::produces(*other, member.tensor.buffer()); });
    };
    const auto reads_it = [&](const Structure& member) {
      return std::ranges::any_of(member.reads,
                                 [&](const Read& read) { return ir::produces(*stage, read.buffer); });
    };
    if (std::ranges::none_of(group, reads_it) || !is_movable(recipe.s, *stage)) continue;
    Structure producer(recipe.s, *stage);
    const bool is_as_large = producer.points(producer.spatial) * 8 >= recipe.root.points(recipe.root.spatial);
    if (is_as_large && producer.is_local() && !as_contraction(producer) && !may_hide_a_product(producer) &&
        std::ranges::all_of(readers_of(recipe.s, *stage), is_member)) {
      group.push_back(std::move(producer));
    }
  }
  return group;
}

/// Along which dimensions neighbouring elements of a stage read the same data, counted from the last.
std::set<size_t> overlaps(const Structure& stage) {
  std::set<size_t> found;
  for (const size_t axis : stage.spatial) {
    const ir::Expr& var = stage.stage.axes[axis].var;
    for (const Read& read : stage.reads) {
      for (size_t d = 0; d < read.indices.size(); ++d) {
        const ir::Expr& index = read.indices[d];
        if (!ir::uses(index, var) || index->reads_memory) continue;
        int64_t reach = 1;
        for (const size_t other : stage.reduced)
          reach *= ir::uses(index, stage.stage.axes[other].var) ? stage.extent(other) : 1;
        ir::ExprSet offsets;
        for (const Read& other : stage.reads) {
          if (other.buffer == read.buffer && ir::uses(other.indices[d], var))
            offsets.insert(other.indices[d]);
        }
        if (reach * std::ssize(offsets) > std::max<int64_t>(ir::Affine(index).coefficient_of(var), 1))
          found.insert(stage.spatial.back() - axis);
      }
    }
  }
  return found;
}

/// Outputs per thread along a row: as many as one store takes, but fewer where each skips input.
int64_t usual_lanes(const Structure& root) {
  const ir::Axis& x = root.stage.axes[root.spatial.back()];
  const Read* read = root.dominant_read();
  const int64_t stride = read == nullptr ? 1 : root.stride_of(*read, root.spatial.back());
  const int64_t widest = std::min<int64_t>(root.vector_lanes(), 8);
  const int64_t most = power_of_two(widest / std::max<int64_t>(stride, 1), 1, widest);
  // Two columns share enough of their windows to pay, even if their stores stay scalar.
  return std::max(aligned_lanes(x.extent, most), std::min<int64_t>(most, 2));
}

/// Whether the last axis is a few interleaved channels, as in an RGB image. A thread then takes whole pixels.
bool has_channels(const Structure& root, const std::set<size_t>& overlapping) {
  const size_t last = root.spatial.back();
  return root.spatial.size() > 1 && !overlapping.contains(0) && root.is_constant({last}) &&
         root.extent(last) > 1 && root.extent(last) <= 4 && root.extent(last) % root.vector_lanes() != 0;
}

/// As many as fill whole vectors, or half of them where a thread also keeps rows.
int64_t usual_pixels(const Structure& root, bool keeps_rows) {
  const size_t last = root.spatial.back();
  const int64_t channels = root.extent(last),
                pixels = root.vector_lanes() / std::gcd(channels, root.vector_lanes());
  return aligned_lanes(root.stage.axes[last - 1].extent,
                       keeps_rows && pixels * channels > 24 ? pixels / 2 : pixels);
}

/// Near `usual`, and wasting little at the end of the column.
int64_t usual_strip(int64_t extent, int64_t usual) {
  int64_t best = usual;
  for (int64_t rows = usual; rows > usual / 2; --rows) {
    if (ir::round_up(extent, rows) * 100 < ir::round_up(extent, best) * 97) best = rows;
  }
  return best;
}

class Stencil {
 public:
  Stencil(const Recipe& recipe, std::vector<Structure> group, std::set<size_t> overlapping)
      : recipe_(recipe),
        s_(recipe.s),
        root_(recipe.root),
        group_(std::move(group)),
        overlapping_(std::move(overlapping)),
        skipped_(has_channels(root_, overlapping_) ? 1 : 0) {}

  void apply(bool slide) {
    const size_t x = root_.spatial.back() - skipped_;
    const size_t farthest = overlapping_.empty() ? 0 : *overlapping_.rbegin() - skipped_;
    const int64_t lanes = recipe_.choose(
        "lanes", {skipped_ > 0 ? usual_pixels(root_, farthest > 0) : usual_lanes(root_), 1, 2, 4});
    std::vector<Loop> points = root_.loops(root_.spatial), inner = root_.loops(root_.reduced);
    const std::vector<Loop> channels(points.begin() + static_cast<ptrdiff_t>(x) + 1, points.end());
    points.resize(x + 1);
    const auto [vector, lane] = s_.split(points[x], lanes);
    points[x] = vector;
    std::optional<Loop> row;
    if (farthest > 0) {
      const auto [strip, in_strip] =
          s_.split(points[x - farthest],
                   choose_strip(x - farthest, lanes * (skipped_ > 0 ? root_.extent(x + 1) : 1), slide));
      points[x - farthest] = strip;
      inner.insert(inner.begin(), *(row = in_strip));
    }
    const int64_t threads = recipe_.choose_threads(farthest > 1 ? 256 : 128);
    if (farthest > 1 && overlapping_.contains(1 + skipped_) && root_.extent(x) >= 32 * lanes) {
      // A block that spans several rows finds their neighbours in its cache.
      const auto [tile_y, in_y] = s_.split(points[x - 1], std::max<int64_t>(threads / 32, 1));
      const auto [tile_x, in_x] = s_.split(points[x], 32);
      points.resize(x - 1);
      points.insert(points.end(), {tile_y, tile_x, in_y, in_x});
    }
    const Loop thread = recipe_.spread(points, inner + std::vector{lane} + channels, threads)[1];
    for (const Loop& loop : inner + channels) s_.unroll(loop);
    channels.empty() ? s_.vectorize(lane) : s_.unroll(lane);

    const bool slides = slide && row;
    attach_producers(slides ? *row : thread, slides);
    if (slides) keep_inputs(*row, thread);
  }

 private:
  /// The most stages in a chain that each read neighbours along a dimension. Every strip computes their halo
  /// again.
  [[nodiscard]] int64_t stages_in_halo(size_t from_last) const {
    std::unordered_map<ir::Buffer, int64_t> depth;
    for (const Structure& stage : std::views::reverse(group_)) {
      int64_t deepest = 0;
      for (const Read& read : stage.reads) deepest = std::max(deepest, depth[read.buffer]);
      depth[stage.tensor.buffer()] = deepest + (overlaps(stage).contains(from_last) ? 1 : 0);
    }
    return depth[root_.tensor.buffer()];
  }

  [[nodiscard]] int64_t choose_strip(size_t axis, int64_t lanes, bool slide) const {
    int64_t work = 0;
    for (const Structure& stage : group_)
      work += std::max<int64_t>(stage.cost(), 1) * stage.points(stage.reduced) * lanes;
    const int64_t longest = std::clamp<int64_t>(most_unrolled_work / work, 1, slide ? 32 : 4);
    // Strips that run at the same time share their halos in the cache, and planes are too far apart for long
    // ones.
    const bool is_deep = axis + 2 + skipped_ < root_.spatial.size();
    const int64_t spare = root_.points(root_.spatial) / (lanes * recipe_.machine.processors * 1024);
    const int64_t halo = stages_in_halo(root_.spatial.back() - axis);
    const int64_t shortest = halo > 2 ? std::min(4 * halo, spare) : 2;
    const int64_t usual = usual_strip(root_.extent(axis),
                                      std::min(power_of_two(spare / 6, shortest, is_deep ? 4 : 16), longest));
    std::vector<int64_t> options = {usual};
    for (const int64_t rows : {4, 8, 16, 32})
      options.push_back(usual_strip(root_.extent(axis), std::min(rows, longest)));
    return recipe_.choose("rows", options);
  }

  /// The terms that the attached producers evaluate for each row of a strip.
  [[nodiscard]] int64_t unrolled_terms() const {
    int64_t terms = 0;
    for (const ir::Tile& tile : recipe_.nest().tiles) {
      const auto producer = std::ranges::find(group_, Tensor(tile.origin), &Structure::tensor);
      if (producer != group_.end()) terms += tile.fresh->range.high * producer->points(producer->reduced);
    }
    return terms;
  }

  /// Takes a step, unless the windows would then outgrow the registers.
  bool within_budget(const std::function<void()>& step) {
    const Schedule before = s_;
    step();
    if (recipe_.tile_bytes(local) <= recipe_.machine.costs.stencil.most_window_bytes) return true;
    s_ = before;
    return false;
  }

  void attach_producers(const Loop& at, bool slide) {
    for (size_t n = 1; n < group_.size(); ++n) {
      const Structure& producer = group_[n];
      const Schedule before = s_;
      const bool fits = within_budget([&] {
        s_.compute_at(producer.tensor, at, {.scope = local, .slide = slide});
        for (const Loop& loop : producer.loops(producer.reduced)) s_.unroll(loop);
      });
      if (fits && (producer.reduced.empty() || unrolled_terms() <= most_unrolled_terms)) continue;
      // The rest is left for launches of its own.
      s_ = before;
      return static_cast<void>(group_.erase(group_.begin() + static_cast<ptrdiff_t>(n), group_.end()));
    }
  }

  void keep_inputs(const Loop& row, const Loop& thread) {
    std::vector<ir::Buffer> seen;
    bool prefetches = false;
    for (const Structure& stage : group_) {
      for (const Read& read : stage.reads) {
        const ir::Stage* producer = ir::producer_of(s_.plan(), read.buffer);
        if (std::ranges::count(seen, read.buffer) > 0 || (producer != nullptr && producer->attachment))
          continue;
        seen.push_back(read.buffer);
        const bool is_weight =
            stage.spatial.size() <= skipped_ || !contains(read.axes, stage.spatial.back() - skipped_);
        recipe_.attempt([&] {
          const bool fits = within_budget(
              [&] { s_.cache_local(Tensor(read.buffer), is_weight ? thread : row, {.slide = !is_weight}); });
          prefetches |= fits && !is_weight;
        });
      }
    }
    if (prefetches) s_.pipeline(row, static_cast<int>(recipe_.choose("buffers", {3, 1, 2, 5})));
  }

  const Recipe& recipe_;
  Schedule& s_;
  const Structure& root_;
  std::vector<Structure> group_;
  std::set<size_t> overlapping_;
  size_t skipped_;  // axes after the one that threads share out
};

}  // namespace

bool schedule_stencil(const Recipe& recipe) {
  const Structure& root = recipe.root;
  if (root.spatial.empty() || !root.is_local()) return false;
  const std::vector<Structure> group = fusable_stages(recipe);
  std::set<size_t> overlapping;
  for (const Structure& stage : group) overlapping.merge(overlaps(stage));
  std::erase_if(overlapping, [&](size_t from_last) { return from_last >= root.spatial.size(); });
  if (group.size() == 1 && overlapping.empty() && !root.has_window(root.spatial.back())) return false;
  // A clamped or reflected index does not move by a constant step, and cannot slide.
  return recipe.attempt([&] { Stencil(recipe, group, overlapping).apply(true); }) ||
         recipe.attempt([&] { Stencil(recipe, group, overlapping).apply(false); });
}

}  // namespace lanewise::dsl
