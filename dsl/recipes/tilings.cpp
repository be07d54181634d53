#include "dsl/recipes/tilings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {
namespace {

using ir::ceil_div;

struct SideOption {
  SideTiling tiling;
  int64_t blocks;
};

/// Whether a thread may take that many elements of a row. Along a window, other counts than powers of two let
/// whole waves cover the row exactly.
bool suits_row(int64_t registers, int64_t row, bool is_window, const Machine& machine) {
  if (registers >= 2 * row) return false;
  if (std::has_single_bit<uint64_t>(registers)) return registers < 16 || !is_window;
  if (!is_window || row % registers != 0) return false;
  return (registers == 7 && row % 4 != 0) || (machine.costs.contraction.covers_rows_with_any_count &&
                                              std::has_single_bit<uint64_t>(row / registers));
}

std::vector<SideOption> side_options(const Structure& root, const Axes& side, const Machine& machine) {
  const int64_t inner = root.extent(side.back()),
                outer = side.size() > 1 ? root.extent(side[side.size() - 2]) : 1;
  const int64_t rest = std::max<int64_t>(root.points(side) / inner / outer, 1);
  const bool is_window = root.has_window(side.back());
  std::vector<SideOption> options;
  for (const int64_t registers : {1, 2, 4, 7, 8, 10, 12, 14, 16}) {
    if (!suits_row(registers, inner, is_window, machine)) continue;
    const int64_t whole = ceil_div(inner, registers);
    std::set<int64_t> counts = {std::min<int64_t>(whole, 32)};
    for (int64_t threads = 2; threads < std::min<int64_t>(whole, 32); threads *= 2) counts.insert(threads);
    for (const int64_t threads : counts) {
      for (const int64_t outer_threads : {1, 2, 4, 7, 8, 14, 16}) {
        const bool is_odd = outer_threads % 7 == 0;
        if (outer_threads > outer || threads * outer_threads > 64 || (is_odd && outer % outer_threads != 0))
          continue;
        options.push_back({{registers, threads, outer_threads},
                           ceil_div(whole, threads) * ceil_div(outer, outer_threads) * rest});
      }
    }
  }
  return options;
}

/// Whether the lanes that shared memory serves together fall on the tile in a way that some layout can keep
/// free of conflicts: on four neighbouring windows of one row, and on whole members of a batch.
bool suits_banks(const Tiling& tiling, const Structure& root, size_t column) {
  if (root.has_window(column)) {
    const auto shares_a_bank = [&](const Read& read) {
      const int64_t stride = root.stride_of(read, column);
      return read.in_terms && stride != 0 && stride * tiling.columns.registers % 16 == 0;
    };
    return tiling.rows.threads % 8 == 0 && tiling.columns.threads % 4 == 0 &&
           std::ranges::none_of(root.reads, shares_a_bank);
  }
  return tiling.batch_threads == 1 || std::has_single_bit<uint64_t>(tiling.threads());
}

/// Estimates the cycles of one scheduler.
class Model {
 public:
  Model(const Structure& root, const Contraction& contraction, const Machine& machine)
      : machine_(machine),
        costs_(machine.costs.contraction),
        depth_(real(root.points(root.reduced))),
        cost_(real(root.cost())),
        is_known_(root.is_known(root.spatial)),
        keeps_filter_(!taps_of_kept_filter(root, contraction, machine).empty()) {
    for (const size_t axis : root.reduced)
      taps_ *= root.has_window(axis) && root.extent(axis) <= 11 ? real(root.extent(axis)) : 1;
    if (!root.has_window(contraction.columns.back())) taps_ = 1;

    for (const ir::Expr& total : root.stage.totals) words_ += ceil_div(size_of(total->dtype()), 4);
    for (const Read& read : root.reads) {
      const bool is_columns = contains(read.axes, contraction.columns.back());
      if (!read.in_terms || read.indices.empty() ||
          (!is_columns && !contains(read.axes, contraction.rows.back())))
        continue;
      const bool is_aligned = aligned_lanes(read.buffer->shape.back(), 4) == 4;
      // A filter's short rows come in scattered pieces, and a large one's crowd the registers on their way.
      const double filter_cost =
          keeps_filter_ ? costs_.kept_filter_copy : costs_.transposed_filter_copy * std::max(taps_ / 9, 1.0);
      (is_columns ? column_cost_ : row_cost_) = taps_ > 1 && !is_columns ? filter_cost
                                                : is_aligned             ? costs_.vector_copy
                                                                         : costs_.scalar_copy;
      if (is_columns && taps_ > 1)
        stride_ = real(std::max<int64_t>(root.stride_of(read, contraction.columns.back()), 1));
    }
  }

  [[nodiscard]] bool fits(const Tiling& tiling) const {
    const int64_t most = costs_.most_sums;
    if (tiling.batch_threads > 1 && tiling.sums() > 8 && depth_ <= 32)
      return false;  // only occupancy hides their loads

    // Terms of several steps need temporaries, and windows and run-time sizes need addresses.
    const int64_t room = cost_ > 1 || taps_ > 1 || !is_known_ ? std::min<int64_t>(most, 64) : most;
    return tiling.sums() * words_ <= room && real(tiling.sums()) * cost_ <= 512 &&
           tiling.threads() <= std::min(machine_.max_threads, 256);
  }

  void estimate(Tiling& tiling, double blocks) const {
    const double sums = real(tiling.sums()), threads = real(tiling.threads());
    const double waves = real(ceil_div(tiling.threads(), machine_.wave_size)),
                 schedulers = machine_.schedulers;
    const double reads = (keeps_filter_ ? real(tiling.rows.registers) / 3 : reads_of(tiling.rows.registers)) +
                         (taps_ > 1 ? (stride_ * real(tiling.columns.registers) / 4 + 2) / 3
                                    : reads_of(tiling.columns.registers));
    const double row = real(tiling.columns.registers * tiling.columns.threads);
    const double halo =
        taps_ > 1
            ? std::min(1.0, (stride_ + 2 / real(tiling.columns.outer_threads)) * (stride_ + 12 / row) / taps_)
            : 1;
    const double rows = real(tiling.rows.elements() * tiling.batch_threads);
    const double columns = real(tiling.columns.elements() * tiling.batch_threads) * halo,
                 staged = rows + columns;
    // A block that has a processor to itself stalls as one on scalar copies.
    const bool stalls = sums * threads >= 32768 && std::max(row_cost_, column_cost_) > costs_.vector_copy;
    const double copying =
        (row_cost_ * rows + column_cost_ * columns) / threads * (stalls ? costs_.lone_block_stall : 1);
    // For one wave and one term: instructions, or the shared memory that all schedulers queue for.
    const double step =
        std::max(costs_.per_operation * sums * cost_ + costs_.per_shared_read * reads + copying + 1,
                 costs_.shared_read_queue * reads);

    // With run-time sizes, the last round of blocks is half empty on average.
    const double share = blocks * real(tiling.split_k) / machine_.processors;
    const double each = is_known_ ? std::ceil(share) : share / 2 + 0.25;
    const double registers = sums * real(words_) + 8 * reads + costs_.address_registers +
                             (taps_ > 1 ? costs_.window_registers : 0);
    const double resident =
        std::max(std::floor(std::min(
                     std::floor(machine_.registers_per_scheduler / registers) * schedulers / waves, each)),
                 1.0);
    const double together = std::max(resident * waves / schedulers, 1.0);
    // Waves that do not divide among the schedulers leave some of them idle.
    const double imbalance = std::sqrt(std::ceil(together) / together);
    const double depth = std::ceil(depth_ / real(tiling.split_k));
    const double issue = std::max(each * waves / schedulers, 1.0) *
                         (depth * step + costs_.per_stored_sum * sums) *
                         (1 + 0.05 / together + 0.25 * std::max(2 - together, 0.0)) * imbalance;
    const double traffic = each * (depth * staged + sums * threads) * 4 / costs_.cache_bytes_per_cycle;
    const double start_and_end = costs_.block_start_and_end * each / resident / resident;
    const double second_launch =
        tiling.split_k > 1
            ? costs_.split_k_launch + each * sums * threads * 4 / costs_.split_k_bytes_per_cycle
            : 0;
    tiling.cycles = std::max(issue + start_and_end, traffic) + 0.05 * traffic + second_launch;
    tiling.cycles_per_term = together * step;
    tiling.staged_per_term = staged / threads;
  }

 private:
  static double reads_of(int64_t registers) {
    return real(registers % 4 == 0 || registers < 4 ? ceil_div(registers, 4) : registers);
  }

  const Machine& machine_;
  const CostTable::Contraction& costs_;
  double depth_, cost_;
  bool is_known_, keeps_filter_;
  double taps_ = 1, stride_ = 1;
  double row_cost_ = costs_.vector_copy, column_cost_ = costs_.vector_copy;  // of copying one element
  int64_t words_ = 0;
};

}  // namespace

int64_t Tiling::code() const {
  int64_t digits = std::bit_width<uint64_t>(split_k) - 1;
  for (const int64_t count : {batch_threads, rows.outer_threads, rows.threads, rows.registers,
                              columns.outer_threads, columns.threads, columns.registers}) {
    digits = digits * 100 + count;
  }
  return digits;
}

Axes taps_of_kept_filter(const Structure& root, const Contraction& contraction, const Machine& machine) {
  constexpr int64_t most_taps = 9;
  const auto has_window = [&](size_t axis) { return root.has_window(axis); };
  const Axes taps(std::ranges::find_if(root.reduced, has_window), root.reduced.end());
  const auto suits = [&](const Read& read) {
    return !read.in_terms || !contains(read.axes, contraction.rows.back()) ||
           contains(read.contiguous, taps.back());
  };
  const bool is_small = !taps.empty() && taps != root.reduced && std::ranges::all_of(taps, has_window) &&
                        root.is_constant(taps) && root.points(taps) <= most_taps;
  const bool is_kept = machine.has_async_copy && is_small && has_window(contraction.columns.back()) &&
                       !has_window(contraction.rows.back()) && std::ranges::all_of(root.reads, suits);
  return is_kept ? taps : Axes{};
}

std::vector<Tiling> best_tilings(const Structure& root, const Contraction& contraction,
                                 const Machine& machine, bool may_factor) {
  const Model model(root, contraction, machine);
  const int64_t batches = root.points(contraction.batch);
  const int64_t last_batch = contraction.batch.empty() ? 1 : root.extent(contraction.batch.back());

  const int64_t most_split_k =
      may_factor ? std::min<int64_t>(root.extent(root.reduced[0]) / 16, root.points(root.reduced) / 64) : 1;
  const std::vector<SideOption> column_options = side_options(root, contraction.columns, machine);
  std::vector<Tiling> tilings;
  for (const auto& [rows, row_blocks] : side_options(root, contraction.rows, machine)) {
    for (const auto& [columns, column_blocks] : column_options) {
      Tiling tiling = {rows, columns};
      if (row_blocks == 1 && column_blocks == 1)
        tiling.batch_threads = power_of_two(last_batch, 1, std::min<int64_t>(128 / tiling.threads(), 64));
      if (!model.fits(tiling)) continue;
      const double blocks =
          real(row_blocks) * real(column_blocks) * real(ceil_div(batches, tiling.batch_threads));
      do {
        model.estimate(tiling, blocks);
        tilings.push_back(tiling);
      } while ((tiling.split_k *= 2) <= most_split_k &&
               blocks * real(tiling.split_k) <= 4.0 * machine.processors);
    }
  }
  const auto conflicts = [&](const Tiling& tiling) {
    return !suits_banks(tiling, root, contraction.columns.back());
  };
  if (machine.costs.shuns_bank_conflicts && !std::ranges::all_of(tilings, conflicts))
    std::erase_if(tilings, conflicts);
  std::ranges::sort(tilings, {},
                    [](const Tiling& tiling) { return std::pair(tiling.cycles, tiling.code()); });
  // The model is rough, so the tuner gets a spread of register tiles and not the variations of one.
  constexpr size_t most_offered = 16;
  constexpr int most_alike = 3;
  std::vector<Tiling> offered;
  for (const Tiling& tiling : tilings) {
    const auto is_alike = [&](const Tiling& other) {
      return other.rows.registers == tiling.rows.registers &&
             other.columns.registers == tiling.columns.registers;
    };
    if (offered.size() < most_offered && std::ranges::count_if(offered, is_alike) < most_alike)
      offered.push_back(tiling);
  }
  return offered;
}

}  // namespace lanewise::dsl
