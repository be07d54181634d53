// Convolutions by a wave's matrix instructions. A window of the image lies in shared memory once, and every
// tap takes its fragments from there.
#include <algorithm>

#include "dsl/recipes/convolution_tilings.h"
#include "ir/bounds.h"

namespace lanewise::dsl {
namespace {

class Convolution {
 public:
  Convolution(const Recipe& recipe, const ConvolutionForm& form, const ConvolutionTiling& tiling)
      : recipe_(recipe), form_(form), tiling_(tiling) {}

  void apply(Precision precision) {
    const Axes own_phases = last(form_.phases, tiling_.own_phases);
    const Axes joined_taps = last(form_.taps, tiling_.joined_taps), taps = without(form_.taps, joined_taps);
    const Axes inner_taps = last(taps, taps.size() - tiling_.outer_taps);
    // Blocks whose results interleave run together, so that their stores meet in the cache.
    const std::vector<Loop> others =
        root_.loops(form_.groups) + root_.loops(without(form_.phases, own_phases));
    const std::vector<Loop> terms = root_.loops(form_.channels) + root_.loops(joined_taps);
    s_.reorder(root_.loops(form_.pixels) + root_.loops(form_.filters) + others + root_.loops(own_phases) +
               root_.loops(taps) + terms);
    const std::vector<Loop> problem = joined(others), phase = joined(root_.loops(own_phases));
    const auto [step, term] = s_.split(recipe_.join(terms), depth());
    const Tensor filter =
        s_.reindex(form_.filter.tensor, problem + std::vector{step} + phase + root_.loops(taps) +
                                            root_.loops(form_.filters) + std::vector{term});
    s_.compute_root(filter);
    recipe_.schedule_added(filter);

    const MatrixLoops rows = split_among_waves(recipe_, {form_.filters, {tiling_.waves.height()}},
                                               tiling_.waves.down),
                      columns = split_among_waves(recipe_, tiling_.pixels, tiling_.waves.across);
    const std::vector<Loop> blocks =
        root_.loops(without(form_.pixels, tiling_.pixels.axes)) + columns.blocks + rows.blocks + problem;
    // Fused with others, a loop whose length differs between blocks would run to its longest.
    std::vector<Loop> uneven, steps = {step};
    for (const size_t axis : without(taps, inner_taps)) {
      const Axes deciding = root_.axes_in(root_.stage.axes[axis].extent);
      (!deciding.empty() && !intersect(deciding, own_phases) ? uneven : steps).push_back(root_.loop(axis));
    }
    s_.reorder(blocks + rows.waves + columns.waves + uneven + steps + phase + root_.loops(inner_taps) +
               rows.inside + columns.inside + std::vector{term});
    const Loop tile = s_.fuse(blocks), loop = recipe_.join(steps);
    s_.bind_thread(tile, block_x);
    s_.bind_thread(s_.fuse(rows.waves + columns.waves), warp);
    s_.tensorize(rows.inside[0], {precision});
    for (const Loop& own : phase) s_.unroll(own);
    // An unrolled loop would run over the taps that its phase lacks, too.
    if (!inner_taps.empty() && ir::only_of_sizes(root_.stage.axes[inner_taps.back()].extent))
      s_.unroll(root_.loop(inner_taps.back()));
    s_.cache_shared(form_.image.tensor, loop);
    s_.cache_shared(filter, loop);

    require_room(recipe_.tile_bytes(shared) * tiling_.buffers * 9 / 8, recipe_.machine.max_shared_bytes);
    if (tiling_.buffers > 1) s_.pipeline(loop, tiling_.buffers);
    if (tiling_.may_gather && recipe_.choose("gather", {1, 0}) == 1) {
      recipe_.attempt([&] {
        s_.cache_write(root_.tensor, tile, {shared});
        require_room(recipe_.tile_bytes(shared) * 9 / 8, recipe_.machine.max_shared_bytes);
      });
    }
  }

 private:
  /// Padding would have to be cleared in each tile. That pays only where it lets narrow elements load
  /// together.
  [[nodiscard]] int64_t depth() const {
    const bool is_exact = size_of(form_.filter.tensor.dtype()) >= 4 && root_.is_constant(form_.channels);
    return is_exact ? std::min(form_.terms(root_, tiling_.joined_taps), tiling_.depth) : tiling_.depth;
  }

  /// As one loop, or as none.
  [[nodiscard]] std::vector<Loop> joined(const std::vector<Loop>& loops) const {
    return loops.empty() ? loops : std::vector{recipe_.join(loops)};
  }

  const Recipe& recipe_;
  const ConvolutionForm& form_;
  const ConvolutionTiling& tiling_;
  Schedule& s_ = recipe_.s;
  const Structure& root_ = recipe_.root;
};

}  // namespace

bool schedule_convolution(const MatrixProblem& problem, bool may_use_warpgroups) {
  constexpr int64_t few_filters = 32;
  const Recipe& recipe = problem.recipe;
  const std::optional<ConvolutionForm> form = as_convolution(recipe.root, problem.form);
  if (!form) return false;
  // Otherwise each tap fetches the image again. That pays with many filters, if TMA does it, or if threads
  // can copy whole vectors of narrow channels.
  const Structure& root = recipe.root;
  const bool by_tma = may_use_warpgroups && form->image.path == ProductOperand::Path::box;
  const bool by_vectors =
      size_of(problem.type) < 4 && without(root.axes_in(form->image.indices.back()), form->channels).empty();
  const bool pays =
      problem.form.fuses_reduction || root.points(form->filters) <= few_filters || !(by_tma || by_vectors);
  if (recipe.choose("windows", {pays ? 1 : 0, pays ? 0 : 1}) == 0) return false;
  const std::vector<ConvolutionTiling> tilings = best_tilings(problem, *form);
  return !tilings.empty() && recipe.attempt([&] {
    const ConvolutionTiling tiling = recipe.choose_by_code("window_tiling", tilings);
    Convolution(recipe, *form, tiling).apply(problem.type == f32 ? recipe.precision : Precision::exact);
  });
}

}  // namespace lanewise::dsl
