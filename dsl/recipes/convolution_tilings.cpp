#include "dsl/recipes/convolution_tilings.h"

#include <algorithm>
#include <cmath>

#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"

namespace lanewise::dsl {
namespace {

/// Few waves to a block, so that one block's loads and stores overlap with another's products.
constexpr MatrixTiling wave_tilings[] = {
    {1, 4, 64, 64}, {2, 2, 64, 64}, {2, 4, 64, 64}, {1, 4, 64, 32}, {2, 2, 64, 32}, {2, 4, 64, 32},
    {1, 8, 64, 32}, {1, 4, 32, 64}, {1, 4, 32, 32}, {2, 2, 32, 32}, {2, 4, 32, 32}, {1, 8, 32, 32},
    {1, 4, 16, 64}, {1, 4, 16, 32}, {1, 8, 16, 32}, {2, 2, 16, 32}, {1, 4, 16, 16}, {1, 8, 16, 16}};

class CycleModel {
 public:
  CycleModel(const MatrixProblem& problem, const ConvolutionForm& form) : problem_(problem), form_(form) {
    for (const ir::Expr& index : form.image.indices) {
      const ir::Affine sum(index);
      std::vector<int64_t>& steps = steps_.emplace_back();
      for (const ir::Axis& axis : root_.stage.axes) steps.push_back(std::abs(sum.coefficient_of(axis.var)));
    }
    join_taps();
  }

  /// With the best shape of its pixels; empty if it does not fit.
  [[nodiscard]] std::optional<ConvolutionTiling> complete(const MatrixTiling& waves,
                                                          size_t own_phases) const {
    ConvolutionTiling tiling = {
        .waves = waves, .own_phases = own_phases, .joined_taps = joined_taps_, .depth = depth_};
    if (words_of(tiling) > 64 * 64 || registers_of(tiling) > 240) return {};
    std::optional<ConvolutionTiling> best;
    for (const SideTile& pixels : tiles_of(root_, form_.pixels, waves.width())) {
      tiling.pixels = pixels;
      tiling.may_gather = may_gather(tiling);
      if (!fit(tiling)) continue;
      tiling.waves.cycles = cycles_of(tiling);
      if (!best || tiling.waves.cycles < best->waves.cycles) best = tiling;
    }
    return best;
  }

 private:
  [[nodiscard]] int64_t phases_of(const ConvolutionTiling& tiling) const {
    return root_.points(last(form_.phases, tiling.own_phases));
  }

  [[nodiscard]] int64_t words_of(const ConvolutionTiling& tiling) const {
    return tiling.waves.rows * tiling.waves.columns * phases_of(tiling) * (problem_.type == f64 ? 2 : 1);
  }

  /// Where taps are among its terms, a thread keeps an address for each of its own.
  [[nodiscard]] double registers_of(const ConvolutionTiling& tiling) const {
    constexpr double others = 56, with_fragments = 1.25;
    return others + with_fragments * real(words_of(tiling)) / machine_.wave_size +
           (tiling.joined_taps > 0 ? real(tiling.depth) / 4 : 0);
  }

  /// Few channels fill an instruction only together with some taps.
  void join_taps() {
    constexpr int64_t most_joined = 160, terms_of_a_trip = 64;
    const int64_t unit = problem_.instruction_bytes() / bytes_;
    const auto padded = [&](size_t taps) { return ir::round_up(form_.terms(root_, taps), unit); };
    const auto waste = [&](size_t taps) {
      return real(padded(taps)) / real(form_.terms(root_, taps)) + 0.1 * static_cast<double>(taps);
    };
    for (size_t taps = 1; root_.is_constant(form_.channels) && taps <= form_.taps.size(); ++taps) {
      if (!ir::only_of_sizes(root_.stage.axes[last(form_.taps, taps)[0]].extent)) break;
      if (form_.terms(root_, taps) <= most_joined && waste(taps) < waste(joined_taps_)) joined_taps_ = taps;
    }
    depth_ = joined_taps_ > 0 ? padded(joined_taps_) : unit;
    while (depth_ * root_.points(form_.taps) < terms_of_a_trip && padded(joined_taps_) % (2 * depth_) == 0)
      depth_ *= 2;
  }

  [[nodiscard]] Axes inner_taps(const ConvolutionTiling& tiling) const {
    return last(form_.taps, form_.taps.size() - tiling.outer_taps);
  }

  /// The elements of the image that one trip reads, with its rows rounded out to sectors.
  [[nodiscard]] double window_of(const ConvolutionTiling& tiling) const {
    std::vector<int64_t> extents(root_.stage.axes.size(), 1);
    for (const Axes& whole : {inner_taps(tiling), last(form_.phases, tiling.own_phases)}) {
      for (const size_t axis : whole) extents[axis] = root_.extent(axis);
    }
    for (size_t n = 0; n < tiling.pixels.axes.size(); ++n)
      extents[tiling.pixels.axes[n]] = tiling.pixels.factors[n];
    double elements = real(std::min(tiling.depth, root_.points(form_.channels)));
    for (const std::vector<int64_t>& steps : steps_) {
      int64_t length = 1;
      for (size_t axis = 0; axis < steps.size(); ++axis) length += steps[axis] * (extents[axis] - 1);
      const bool is_row =
          &steps == &steps_.back() && (form_.channels.empty() || steps[form_.channels.back()] == 0);
      elements *= real(is_row ? length + 32 / bytes_ - 1 : length);
    }
    return elements;
  }

  [[nodiscard]] double filter_of(const ConvolutionTiling& tiling) const {
    return real(tiling.waves.height() * tiling.depth * phases_of(tiling) *
                root_.points(without(inner_taps(tiling), last(form_.taps, tiling.joined_taps))));
  }

  [[nodiscard]] int64_t trips_of(const ConvolutionTiling& tiling) const {
    return ir::ceil_div(form_.terms(root_, tiling.joined_taps), tiling.depth) *
           root_.points(without(form_.taps, inner_taps(tiling)));
  }

  [[nodiscard]] int64_t result_bytes(const ConvolutionTiling& tiling) const {
    return tiling.waves.height() * tiling.waves.width() * phases_of(tiling) * size_of(root_.tensor.dtype());
  }

  [[nodiscard]] bool may_gather(const ConvolutionTiling& tiling) const {
    const Axes own = last(form_.phases, tiling.own_phases), others = without(form_.phases, own);
    if (own.empty() || !root_.is_along_result(own.back()) || root_.stage.results.size() > 1) return false;
    const auto has_gaps = [&](const ir::Expr& index) {
      const Axes axes = root_.axes_in(index);
      return intersect(axes, others) && intersect(axes, tiling.pixels.axes);
    };
    return result_bytes(tiling) * 9 / 8 <= room_ &&
           std::ranges::none_of(root_.stage.results[0].indices, has_gaps);
  }

  [[nodiscard]] int64_t shared_bytes(const ConvolutionTiling& tiling) const {
    return std::max(tiling.bytes * tiling.buffers, tiling.may_gather ? result_bytes(tiling) : 0) * 9 / 8;
  }

  /// Leaves taps to the main loop until the tiles leave room for a second block.
  bool fit(ConvolutionTiling& tiling) const {
    constexpr int64_t most_staged_bytes = 192;  // in one thread's registers, on their way to the next tiles
    const int64_t threads = tiling.waves.down * tiling.waves.across * machine_.wave_size;
    // cp.async copies less than a vector at a time only into a deeper ring.
    const bool is_aligned =
        aligned_lanes(form_.image.tensor.buffer()->shape.back(), 16 / bytes_) * bytes_ == 16 &&
        (tiling.own_phases > 0 || form_.phases.empty());
    for (tiling.outer_taps = 0; tiling.outer_taps + tiling.joined_taps <= form_.taps.size();
         ++tiling.outer_taps) {
      tiling.buffers = root_.is_known(root_.reduced) && trips_of(tiling) == 1 ? 1
                       : is_aligned || !machine_.has_async_copy               ? 2
                                                                              : 3;
      tiling.bytes = std::llround(window_of(tiling) + filter_of(tiling)) * bytes_;
      if (shared_bytes(tiling) <= room_ &&
          (machine_.has_async_copy || tiling.bytes <= most_staged_bytes * threads))
        return true;
    }
    return false;
  }

  /// A phase skips the taps that fall between the image's elements.
  [[nodiscard]] double share_of_taps() const {
    constexpr double of_three_taps_at_stride_two = 0.75;
    return std::pow(of_three_taps_at_stride_two, real(std::ranges::count_if(form_.taps, [&](size_t axis) {
                      return !ir::only_of_sizes(root_.stage.axes[axis].extent);
                    })));
  }

  [[nodiscard]] double cycles_of(const ConvolutionTiling& tiling) const {
    constexpr double operations_of_a_product = 2;
    const MatrixTiling& waves = tiling.waves;
    const double count = real(waves.down * waves.across), trips = real(trips_of(tiling));
    const double blocks =
        real(root_.points(without(without(without(root_.spatial, tiling.pixels.axes), form_.filters),
                                  last(form_.phases, tiling.own_phases)))) *
        real(tiling.pixels.count) * real(ir::ceil_div(root_.points(form_.filters), waves.height()));
    const double terms = trips * filter_of(tiling) / real(waves.height()) * share_of_taps();
    const double area = real(waves.height() * waves.width());
    const double products = operations_of_a_product * terms * area *
                            ir::cost_of_product(machine_, problem_.type) / costs_.wave_products_per_cycle;
    // A thread reads each element of the image by itself.
    const double shared =
        (terms * count * real(waves.rows * bytes_ + waves.columns * std::max<int64_t>(bytes_, 4)) +
         2 * trips * real(tiling.bytes)) /
        costs_.shared_bytes_per_cycle;
    const double loads = trips * real(tiling.bytes) / costs_.cache_bytes_per_cycle;
    const double stores = area * real(phases_of(tiling)) / costs_.stored_sums_per_cycle * store_waste(tiling);
    const double each = std::ceil(blocks / machine_.processors);
    const double resident = std::max(
        1.0, std::floor(std::min({each, real(machine_.shared_per_processor) / real(shared_bytes(tiling)),
                                  std::floor(machine_.registers_per_scheduler / registers_of(tiling)) *
                                      machine_.schedulers / count})));
    // What one block would do in turn, several overlap.
    const double slowest = std::max({products, shared, loads + stores});
    const double alone = slowest + std::min(loads / trips + stores, std::max(products, shared)) +
                         machine_.costs.memory_latency;
    return each * (slowest + (alone - slowest) / resident + 0.1 * (products + shared + loads));
  }

  /// Results fill whole sectors only in long runs. From registers, a lane stores those of one phase at a
  /// time.
  [[nodiscard]] double store_waste(const ConvolutionTiling& tiling) const {
    const int64_t stride = root_.stride_in_result(tiling.pixels.axes.back());
    if (stride == 0) return 1;
    const int64_t run = stride * tiling.pixels.factors.back() * size_of(root_.tensor.dtype());
    return (stride == 1 || tiling.may_gather ? 1 : 2 * real(stride)) * (1 + 32 / real(run));
  }

  const MatrixProblem& problem_;
  const ConvolutionForm& form_;
  const Structure& root_ = problem_.recipe.root;
  const Machine& machine_ = problem_.recipe.machine;
  const CostTable::MatrixProduct& costs_ = machine_.costs.matrix_product;
  int64_t room_ = std::min(machine_.max_shared_bytes, machine_.costs.contraction.most_ring_bytes);
  int64_t bytes_ = size_of(problem_.type);
  std::vector<std::vector<int64_t>> steps_;  // of each index of the image, along each axis
  size_t joined_taps_ = 0;
  int64_t depth_ = 0;
};

}  // namespace

std::vector<ConvolutionTiling> best_tilings(const MatrixProblem& problem, const ConvolutionForm& form) {
  const CycleModel model(problem, form);
  std::vector<ConvolutionTiling> tilings;
  for (const MatrixTiling& waves : wave_tilings) {
    for (size_t own_phases = 0; own_phases <= form.phases.size(); ++own_phases) {
      if (const auto tiling = model.complete(waves, own_phases)) tilings.push_back(*tiling);
    }
  }
  std::ranges::sort(tilings, {}, [](const ConvolutionTiling& tiling) {
    return std::pair(tiling.waves.cycles, tiling.code());
  });
  tilings.resize(std::min<size_t>(tilings.size(), 10));
  return tilings;
}

}  // namespace lanewise::dsl
