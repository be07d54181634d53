#include "dsl/recipes/matrix_tilings.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/nest/choose_instruction.h"

namespace lanewise::dsl {
namespace {

constexpr MatrixTiling warpgroup_tilings[] = {
    {2, 1, 64, 256}, {2, 1, 128, 128}, {2, 1, 64, 192}, {2, 1, 64, 128}, {1, 1, 64, 256}, {2, 1, 64, 64},
    {1, 1, 64, 128}, {1, 1, 64, 64},   {1, 1, 64, 32},  {1, 1, 32, 64},  {1, 1, 64, 16},  {1, 1, 16, 64}};
/// For unpacked rows. Only the side of 64 can come from registers.
constexpr MatrixTiling unpacking_tilings[] = {{2, 1, 64, 256}, {2, 1, 64, 128}, {2, 1, 64, 64},
                                              {2, 1, 64, 32},  {2, 1, 64, 16},  {1, 1, 64, 128},
                                              {1, 1, 64, 64},  {1, 1, 64, 16}};
constexpr MatrixTiling wave_tilings[] = {{2, 4, 128, 64}, {2, 2, 128, 64}, {2, 2, 64, 64}, {2, 4, 64, 64},
                                         {2, 4, 64, 32},  {2, 2, 64, 32},  {4, 2, 32, 32}, {2, 2, 32, 32},
                                         {2, 2, 16, 32},  {2, 2, 16, 16},  {1, 4, 16, 16}, {4, 1, 16, 16}};

class CycleModel {
 public:
  explicit CycleModel(const MatrixProblem& problem) : problem_(problem) {}

  [[nodiscard]] std::vector<MatrixTiling> candidates() const {
    const bool unpacks = form_.unpacks(true) || form_.unpacks(false);
    const auto table = !problem_.in_warpgroups ? std::span<const MatrixTiling>(wave_tilings)
                       : unpacks               ? std::span<const MatrixTiling>(unpacking_tilings)
                                               : warpgroup_tilings;
    std::vector<MatrixTiling> tilings;
    for (MatrixTiling tiling : table) {
      if (problem_.in_warpgroups && form_.unpacks(false))
        tiling = {tiling.across, tiling.down, tiling.columns, tiling.rows};
      if (fits_registers(tiling)) tilings.push_back(tiling);
    }
    return tilings;
  }

  [[nodiscard]] double cycles_of(const MatrixTiling& tiling) const {
    const SideTile rows = problem_.tile_of(form_.rows, tiling.height()),
                   columns = problem_.tile_of(form_.columns, tiling.width());
    const double blocks = real(root_.points(without(without(root_.spatial, rows.axes), columns.axes))) *
                          real(tiling.split_k) * real(rows.count) * real(columns.count);
    const double area = real(tiling.height() * tiling.width() * form_.sums),
                 edge = real(tiling.height() + tiling.width() * form_.sums);
    // For each term in one processor: its matrix units, its reads of shared memory, and its share of the
    // cache.
    const double bytes = size_of(problem_.type);
    const double products = problem_.splits ? 6 : ir::cost_of_product(machine_, problem_.type);
    const double rate =
        problem_.in_warpgroups ? costs_.warpgroup_products_per_cycle : costs_.wave_products_per_cycle;
    const double waves = real(tiling.down * tiling.across),
                 fragments = waves * real((tiling.rows + tiling.columns) * form_.sums);
    const double unpacked =
        waves * real((form_.unpacks(true) ? tiling.rows : 0) + (form_.unpacks(false) ? tiling.columns : 0));
    const double per_term =
        std::max({area * products / rate,
                  fragments * bytes * (problem_.splits ? 6 : 1) / costs_.shared_bytes_per_cycle,
                  edge * bytes * (problem_.splits ? 3 : 1) / costs_.cache_bytes_per_cycle}) +
        edge / 256 + unpacked / costs_.unpacked_per_cycle;
    const double per_block = real(root_.points(root_.reduced)) / real(tiling.split_k) * per_term +
                             area / costs_.stored_sums_per_cycle + costs_.block_start_and_end;
    const double total = tiling.split_k > 1 ? costs_.split_k_launch + blocks * area / machine_.processors : 0;
    return std::ceil(blocks / machine_.processors) * per_block + total;
  }

 private:
  /// Scaled and 8-bit floats are summed a tile at a time, in a second set of registers.
  [[nodiscard]] bool fits_registers(const MatrixTiling& tiling) const {
    const int64_t words = tiling.rows * tiling.columns * form_.sums * (problem_.type == f64 ? 2 : 1);
    if (problem_.splits) return words <= (problem_.in_warpgroups ? 64 * 128 : costs_.most_split_sums);
    const bool has_partial = form_.scaled_terms > 0 || (problem_.in_warpgroups && is_float8(problem_.type));
    // The largest tiles leave no room for wide operands, or for computing them.
    const bool is_plain = size_of(problem_.type) <= 2 && problem_.type == form_.type &&
                          problem_.instruction_bytes() <= 64 && !form_.unpacks(true) && !form_.unpacks(false);
    if (!problem_.in_warpgroups)
      return words * (has_partial ? 2 : 1) <= (is_plain && !has_partial ? costs_.most_wave_sums : 64 * 64);
    return words <= (has_partial ? 64 * 128 : 64 * 256);
  }

  const MatrixProblem& problem_;
  const MatrixForm& form_ = problem_.form;
  const Structure& root_ = problem_.recipe.root;
  const Machine& machine_ = problem_.recipe.machine;
  const CostTable::MatrixProduct& costs_ = machine_.costs.matrix_product;
};

}  // namespace

int64_t MatrixProblem::instruction_bytes() const {
  int64_t terms = 0;
  for (const MatrixInstruction& instruction : recipe.machine.matrix_instructions)
    terms = instruction.a.type == type ? std::max<int64_t>(terms, instruction.k) : terms;
  return terms * size_of(type);
}

std::vector<SideTile> tiles_of(const Structure& root, const Axes& side, int64_t length) {
  constexpr size_t most_axes = 4;
  const Axes axes = last(side, std::min(side.size(), most_axes));
  std::vector<SideTile> tiles;
  // The last axis takes what the others leave.
  const std::function<void(SideTile, size_t, int64_t)> choose = [&](const SideTile& tile, size_t n,
                                                                    int64_t left) {
    const auto with = [&](int64_t factor) {
      SideTile wider = tile;
      wider.axes.push_back(axes[n]);
      wider.factors.push_back(factor);
      wider.count *= ir::ceil_div(root.extent(axes[n]), factor);
      return wider;
    };
    if (n + 1 == axes.size()) return tiles.push_back(with(left));
    choose(tile, n + 1, left);
    for (int64_t factor = 2; left % factor == 0 && factor < 2 * root.extent(axes[n]); factor *= 2)
      choose(with(factor), n + 1, left / factor);
  };
  choose({}, 0, length);
  return tiles;
}

MatrixLoops split_among_waves(const Recipe& recipe, const SideTile& tile, int64_t waves) {
  MatrixLoops loops;
  for (size_t n = 0; n < tile.axes.size(); ++n) {
    const int64_t own = std::gcd(waves, tile.factors[n]);
    const auto [block, wave, inside] =
        recipe.s.split(recipe.root.loop(tile.axes[n]), {infer, own, tile.factors[n] / own});
    loops.blocks.push_back(block);
    loops.waves.push_back(wave);
    loops.inside.push_back(inside);
    waves /= own;
  }
  return loops;
}

SideTile MatrixProblem::tile_of(const Axes& side, int64_t length) const {
  constexpr double sector_bytes = 32, cost_of_an_axis = 1.03;
  const Structure& root = recipe.root;
  return std::ranges::min(tiles_of(root, side, length), {}, [&](const SideTile& tile) {
    double cost = 1;
    for (size_t n = 0; n < tile.axes.size(); ++n) {
      const int64_t extent = root.extent(tile.axes[n]);
      cost = cost * real(ir::round_up(extent, tile.factors[n])) / real(extent) *
             (n + 1 < tile.axes.size() ? cost_of_an_axis : 1);
    }
    const int64_t run = tile.factors.back() * root.stride_in_result(side.back());
    const bool cuts_rows = run > 0 && tile.factors.back() < root.extent(side.back());
    return cuts_rows
               ? cost * std::sqrt(std::max(1.0, sector_bytes / real(run * size_of(root.tensor.dtype()))))
               : cost;
  });
}

std::vector<MatrixTiling> MatrixProblem::best_tilings() const {
  const Structure& root = recipe.root;
  const bool may_factor =
      recipe.may_factor && root.spatial.size() < ir::limits::rank && root.is_known(root.reduced);
  const int64_t terms = root.points(root.reduced);
  const CycleModel model(*this);
  std::vector<MatrixTiling> tilings;
  for (MatrixTiling tiling : model.candidates()) {
    for (; tiling.split_k == 1 || (may_factor && tiling.split_k <= 64 && terms / tiling.split_k >= 256 &&
                                   root.extent(form.depth) / tiling.split_k >= 64);
         tiling.split_k *= 2) {
      tiling.cycles = model.cycles_of(tiling);
      tilings.push_back(tiling);
    }
  }
  std::ranges::sort(tilings, {},
                    [](const MatrixTiling& tiling) { return std::pair(tiling.cycles, tiling.code()); });
  tilings.resize(std::min<size_t>(tilings.size(), 10));
  return tilings;
}

}  // namespace lanewise::dsl
