// Tiles for a fused product. A block keeps some rows, streams the keys' operands through a ring in shared
// memory, and computes the scores of each step of keys just before it reduces them.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "dsl/recipes/fused_product.h"
#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"
#include "ir/support/error.h"

namespace lanewise::dsl {
namespace {

/// Past this, a row of the first product's operand does not stay in shared memory, nor one of the second's
/// sums in registers.
constexpr int64_t widest_row = 256;

/// `groups` waves, warpgroups or rows of threads, each with `rows` rows, take `keys` keys at a step.
struct FusedTiling {
  int64_t groups, rows, keys, buffers;

  [[nodiscard]] int64_t height() const { return groups * rows; }
  [[nodiscard]] int64_t code() const { return ((buffers * 100 + groups) * 1000 + rows) * 1000 + keys; }
};

/// The loops of the stage, or of its partial results.
struct FusedLoops {
  Tensor tensor;
  std::vector<Loop> blocks;
  Loop group;
  std::vector<Loop> steps, rows, values;
  Loop keys;
  std::vector<Loop>
      own_loops_from;  // where threads reduce by themselves, a loop of one trip that the companions are at
};

class FusedTiles {
 public:
  FusedTiles(const Recipe& recipe, const FusedProduct& product, ir::Scope scope)
      : recipe_(recipe), product_(product), scope_(scope) {
    constexpr int64_t most_packed = 32;
    for (const FusedProduct::Rows& rows : std::views::reverse(product.rows)) {
      if (!rows_.empty() && row_count_ * rows.extent > most_packed) break;
      rows_.push_back(rows);
      row_count_ *= rows.extent;
    }
    std::ranges::sort(rows_, {}, &FusedProduct::Rows::axis);
  }

  [[nodiscard]] int64_t row_count() const { return row_count_; }

  [[nodiscard]] bool apply() const {
    std::vector<FusedTiling> tilings = scope_ == ir::Scope::warpgroup ? for_warpgroups()
                                       : scope_ == ir::Scope::wave    ? for_waves()
                                                                      : for_threads();
    // A tile of keys must lie in one page.
    for (FusedTiling& tiling : tilings) {
      tiling.keys = std::min(tiling.keys, ir::round_up(root_.extent(key_axis()), 16));
      if (is_paged()) tiling.keys = std::gcd(tiling.keys, product_.page);
    }
    std::erase_if(tilings, [&](const FusedTiling& tiling) {
      return ring_bytes(tiling) > machine_.max_shared_bytes - (keeps_rows_in_registers(tiling) ? 0 : 2048);
    });
    if (tilings.empty()) return false;
    if (scope_ == ir::Scope::wave && !machine_.has_async_copy && machine_.max_registers <= 256) {
      // What would spill goes last, with the least of it first.
      constexpr int64_t roomy = 144;
      std::ranges::stable_sort(tilings, {}, [&](const FusedTiling& tiling) {
        const int64_t for_masks = is_masked() ? tiling.rows * tiling.keys / machine_.wave_size : 0;
        return std::max(registers(tiling) + registers_ahead(tiling) + for_masks, roomy);
      });
    }
    const std::array<const char*, 3> knobs = {"fused_threads", "fused_waves", "fused_warpgroups"};
    const FusedTiling tiling = recipe_.choose_by_code(knobs[static_cast<size_t>(scope_)], tilings);
    return recipe_.attempt(
        [&] { scope_ == ir::Scope::thread ? by_threads(tiling) : by_matrix_units(tiling); });
  }

 private:
  [[nodiscard]] size_t key_axis() const { return root_.reduced.back(); }
  [[nodiscard]] bool is_deep() const { return product_.depth > widest_row; }
  [[nodiscard]] bool is_masked() const {
    return ir::unmasked(root_.stage).mask != ir::boolean(true) ||
           !ir::only_of_sizes(root_.stage.axes.back().extent);
  }
  [[nodiscard]] bool is_paged() const { return product_.page > 0 && product_.page % 16 == 0; }
  [[nodiscard]] bool splits() const {
    return scope_ != ir::Scope::thread && product_.type == f32 && recipe_.precision == Precision::split;
  }
  /// Where fragments come from shared memory by ordinary loads, and that memory is scarce, a wave reads those
  /// of its own rows once, from global memory, and they stay in its registers.
  [[nodiscard]] bool keeps_rows_in_registers(const FusedTiling& tiling) const {
    if (scope_ != ir::Scope::wave || machine_.max_registers <= 256 || size_of(product_.type) != 2 ||
        row_count_ <= 32)
      return false;
    const int64_t words = tiling.rows * product_.depth * std::ssize(product_.scores) / 2 / machine_.wave_size;
    // Past 256 threads, a thread has 256 registers. Masks take some, and so do addresses past 64 KiB.
    const bool is_tight = tiling.groups > 4 && (is_masked() || machine_.max_shared_bytes > 64 << 10);
    return !is_deep() && registers(tiling) + words <= (is_tight ? 120 : 144);
  }
  [[nodiscard]] int64_t depth_step() const {
    return scope_ == ir::Scope::warpgroup && !splits() ? 64 : scope_ == ir::Scope::thread ? 16 : 32;
  }

  [[nodiscard]] int64_t row_bytes() const {
    const int64_t length =
        is_deep() ? depth_step() : ir::round_up(std::max(product_.depth, product_.width), 16);
    return length * (splits() ? 6 : size_of(product_.type));
  }

  [[nodiscard]] int64_t ring_bytes(const FusedTiling& tiling) const {
    int64_t rows = 0;
    for (const FusedProduct::Operand& operand : product_.operands)
      rows += operand.is_streamed               ? tiling.keys * tiling.buffers
              : keeps_rows_in_registers(tiling) ? 0
                                                : tiling.height() * (is_deep() ? tiling.buffers : 1);
    const int64_t bytes = rows * row_bytes();
    if (scope_ == ir::Scope::warpgroup) return bytes;
    const int64_t scores = scope_ == ir::Scope::thread
                               ? tiling.height() * tiling.keys * std::ssize(product_.scores) *
                                     std::max(size_of(product_.type), 4)
                               : 0;
    return (bytes + scores) * (scope_ == ir::Scope::thread ? 9 : 8) / 8;
  }

  /// Of one thread: the sums, the scores, and the weights as the second product takes them.
  [[nodiscard]] int64_t registers(const FusedTiling& tiling) const {
    const int64_t threads =
        machine_.wave_size * (scope_ == ir::Scope::warpgroup ? ir::waves_per_warpgroup : 1);
    const int64_t sums = product_.products * product_.width + tiling.keys * std::ssize(product_.scores);
    const int64_t partial_sums = splits()                    ? sums
                                 : product_.has_wide_weights ? product_.products * product_.width
                                                             : 0;
    return tiling.rows *
           (sums + partial_sums + tiling.keys * product_.products * (partial_sums > 0 ? 3 : 1) / 2) / threads;
  }

  /// Of one thread, for the next tiles on their way to shared memory.
  [[nodiscard]] int64_t registers_ahead(const FusedTiling& tiling) const {
    const int64_t streamed = std::ranges::count_if(product_.operands, &FusedProduct::Operand::is_streamed);
    return tiling.buffers == 1
               ? 0
               : streamed * tiling.keys * row_bytes() / (4 * tiling.groups * machine_.wave_size);
  }

  [[nodiscard]] int64_t tiles(int64_t height) const {
    const Axes others = without(root_.spatial, product_.values ? Axes{*product_.values} : Axes{});
    // A run-time batch of few rows, as in decoding, is more often small than typical.
    constexpr int64_t small_batch = 4;
    int64_t points = 1;
    for (const size_t axis : others)
      points =
          std::min(points * (row_count_ < 64 && !root_.is_known({axis}) ? small_batch : root_.extent(axis)),
                   int64_t{1} << 30);
    return ir::ceil_div(points, row_count_) * ir::ceil_div(row_count_, height);
  }

  [[nodiscard]] std::vector<FusedTiling> for_warpgroups() const {
    const int64_t groups = row_count_ > 64 && tiles(64) > machine_.processors ? 2 : 1;
    if (is_deep())
      return {{groups, 64, splits() ? 128 : 256, 4},
              {groups, 64, 128, 4},
              {groups, 64, 128, 2},
              {groups, 64, 64, 2}};
    std::vector<FusedTiling> tilings;
    // Where the rest of the work outweighs the products, a third warpgroup hides more of it.
    if (row_count_ >= 2048 && tiles(192) >= 2 * machine_.processors && product_.depth + product_.width <= 128)
      tilings = {{3, 64, 128, 2}};
    if (!product_.values) tilings.push_back({groups, 64, 256, 2});
    // Two tiles of scores leave room for the next trip's only if they are short.
    const int64_t usual = product_.scores.size() > 1 ? 64 : 128;
    for (const int64_t keys : std::array<int64_t, 6>{usual, 192 - usual, 96, 256, 192, 32}) {
      for (const int64_t count : {groups, int64_t{3}, int64_t{1}}) {
        for (const int64_t buffers : {2, 3, 4}) tilings.push_back({count, 64, keys, buffers});
      }
    }
    std::erase_if(tilings, [&](const FusedTiling& tiling) {
      return registers(tiling) > (tiling.groups > 2 ? 128 : 224);
    });
    return tilings;
  }

  [[nodiscard]] std::vector<FusedTiling> for_waves() const {
    const int64_t deep = machine_.has_async_copy ? 3 : 2;
    const int64_t usual = machine_.has_tma && product_.depth <= 128 ? 64 : 32;
    if (row_count_ <= 32)
      return {{1, row_count_, usual, deep}, {1, row_count_, 96 - usual, deep},
              {1, row_count_, 64, 2},       {1, row_count_, 64, 6},
              {1, row_count_, 128, 3},      {1, row_count_, 32, 2},
              {1, row_count_, 32, 4},       {1, row_count_, 16, 2}};
    std::vector<FusedTiling> tilings = {{4, 32, 64, 2}, {4, 16, 64, 2}, {4, 32, 32, 2},
                                        {4, 16, 32, 2}, {8, 16, 64, 2}, {4, 16, 128, 2},
                                        {2, 16, 32, 2}, {4, 16, 16, 2}, {2, 16, 16, 1}};
    // Eight waves halve each one's share of the copies, and fill a processor that has room for one block.
    const bool fits_twice = 2 * ring_bytes(tilings[0]) <= machine_.shared_per_processor;
    for (const FusedTiling& tall : {FusedTiling{8, 32, 32, 2}, {8, 32, 64, 2}}) {
      if (keeps_rows_in_registers(tall) && (tall.keys == 64 || !fits_twice) &&
          tiles(tall.height()) >= 2 * machine_.processors)
        tilings.insert(tilings.begin(), tall);
    }
    std::erase_if(tilings, [&](const FusedTiling& tiling) {
      return registers(tiling) > 200 || (tiling.height() > 64 && tiles(64) < 2 * machine_.processors);
    });
    return tilings;
  }

  [[nodiscard]] std::vector<FusedTiling> for_threads() const {
    if (rows_.size() != 1 || row_count_ < 16) return {{1, row_count_, 32, 1}, {1, row_count_, 16, 1}};
    return {{16, 4, 32, 1}, {16, 4, 16, 1}, {8, 4, 32, 1}, {8, 4, 16, 1}, {8, 2, 16, 1}, {4, 2, 8, 1}};
  }

  /// How many blocks share the keys of a tile: enough to fill the machine, and to keep deep rows in its
  /// cache.
  [[nodiscard]] int64_t parts_for(const FusedTiling& tiling) const {
    constexpr int64_t most_parts = 64, steps_to_start = 4, steps_to_add_up = 8, parts_of_deep_rows = 8;
    const int64_t steps = ir::ceil_div(root_.extent(key_axis()), tiling.keys), count = tiles(tiling.height());
    const int64_t resident =
        machine_.processors *
        (scope_ == ir::Scope::warpgroup
             ? 1
             : std::clamp<int64_t>(
                   machine_.shared_per_processor / (ring_bytes(tiling) + machine_.shared_reserved_per_block),
                   1, 8));
    if (root_.spatial.size() == ir::limits::rank) return 1;
    const auto cost = [&](int64_t parts) {
      return ir::ceil_div(count * parts, resident) * (ir::ceil_div(steps, parts) + steps_to_start) +
             (parts > 1 ? steps_to_add_up : 0);
    };
    int64_t best = 1;
    for (int64_t parts = 2; parts <= std::min(most_parts, steps) && count < 2 * resident; ++parts)
      best = cost(parts) < cost(best) ? parts : best;
    if (cost(best) * 11 > cost(1) * 10) best = 1;
    if (is_deep() && count > 16 && steps >= 8 * parts_of_deep_rows)
      best = ir::round_up(best, parts_of_deep_rows);
    return recipe_.choose("parts", {best, 1, best * 2, std::max<int64_t>(best / 2, 1)});
  }

  [[nodiscard]] FusedLoops split(const FusedTiling& tiling) const {
    const int64_t parts = parts_for(tiling);
    std::vector<int64_t> factors = {infer, tiling.keys};
    if (parts > 1) factors.insert(factors.begin() + 1, parts);
    if (scope_ == ir::Scope::thread) factors.push_back(1);
    const std::vector<Loop> keys = s_.split(root_.loop(key_axis()), factors);
    FusedLoops loops = {parts > 1 ? s_.rfactor(keys[1]) : root_.tensor};
    const std::vector<Loop> all = s_.loops(loops.tensor);
    const auto spatial = std::span(all).subspan(parts > 1 ? 1 : 0);
    loops.steps = root_.loops(without(root_.reduced, {key_axis()})) + std::vector{keys[0]};
    loops.keys = keys[parts > 1 ? 2 : 1];
    if (scope_ == ir::Scope::thread) loops.own_loops_from = {keys.back()};

    std::vector<Loop> row_blocks;
    for (const size_t axis : root_.spatial) {
      Loop loop = spatial[axis];
      const auto rows = std::ranges::find(rows_, axis, &FusedProduct::Rows::axis);
      if (axis == product_.values) {
        loops.values = {loop};
        continue;
      }
      if (rows == rows_.end() || rows->is_run) {
        const auto runs = rows == rows_.end() ? std::array{loop, loop} : s_.split(loop, rows->extent);
        loops.blocks.push_back(runs[0]);
        loop = runs[1];
      }
      if (rows == rows_.end()) continue;
      const bool is_last = rows + 1 == rows_.end();
      if (is_last) {
        const auto [block, group, own] =
            s_.split(loop, {infer, tiling.groups, rows_.size() > 1 ? rows->extent : tiling.rows});
        row_blocks = {block};
        loops.group = group;
        loop = own;
      }
      loops.rows.push_back(loop);
    }
    if (rows_.empty()) {
      const auto [step, group] = s_.split(loops.blocks.back(), 1);
      loops.blocks.back() = step;
      loops.group = group;
    }
    loops.blocks = loops.blocks + row_blocks;
    if (parts > 1) loops.blocks.push_back(all[0]);
    return loops;
  }

  /// The loops of some scores: those of the rows, then of the keys, then the depth.
  [[nodiscard]] std::vector<Loop> attach(const FusedProduct::Scores& scores, const Loop& step,
                                         Space space) const {
    s_.compute_at(scores.tensor, step, {space});
    std::vector<Loop> loops = s_.loops(scores.tensor);
    const auto keys = loops.begin() + static_cast<ptrdiff_t>(scores.key_dimension);
    if (keys + 2 == loops.end()) return loops;
    std::rotate(keys, keys + 1, loops.end() - 1);
    s_.reorder(loops);
    return loops;
  }

  void cache_operands(const Loop& tile, const Loop& step, const FusedTiling& tiling) const {
    bool streams = false;
    std::unordered_set<ir::Buffer> cached;
    for (const auto& [tensor, is_streamed, summed_dimension] : product_.operands) {
      if (is_streamed && product_.page > 0 && !is_paged()) continue;  // each key lies where data says
      if (!is_streamed && keeps_rows_in_registers(tiling)) continue;
      if (!cached.insert(tensor.buffer()).second) continue;
      const bool must_turn = scope_ == ir::Scope::wave && product_.type != f32 && !machine_.has_ldmatrix;
      s_.cache_shared(
          tensor, is_streamed || is_deep() ? step : tile,
          {.order = must_turn ? order_with_last(tensor, std::bind_front(std::equal_to(), summed_dimension))
                              : std::vector<int>{}});
      streams |= is_streamed;
    }
    if (streams && tiling.buffers > 1) s_.pipeline(step, static_cast<int>(tiling.buffers));
  }

  void by_matrix_units(const FusedTiling& tiling) const {
    FusedLoops loops = split(tiling);
    if (product_.width % 16 != 0) {
      const auto [rest, values] = s_.split(loops.values[0], ir::round_up(product_.width, 16));
      loops.blocks.insert(loops.blocks.begin(), rest);
      loops.values = {values};
    }
    const std::vector<Loop> inner = loops.rows + loops.values + std::vector{loops.keys};
    s_.reorder(loops.blocks + std::vector{loops.group} + loops.steps + inner);
    const Loop tile = recipe_.join(loops.blocks);
    Loop step = loops.steps.back();
    s_.bind_thread(tile, block_x);
    s_.bind_thread(loops.group, scope_ == ir::Scope::warpgroup ? warpgroup : warp);
    const TensorizeOptions precision = {product_.type == f32 ? recipe_.precision : Precision::exact};
    for (const FusedProduct::Scores& scores : product_.scores) {
      std::vector<Loop> own = attach(scores, loops.steps.back(), local);
      if (is_deep() || product_.depth % 16 != 0) {
        const auto [outer, terms] =
            s_.split(own.back(), is_deep() ? depth_step() : ir::round_up(product_.depth, 16));
        own.back() = terms;
        if (is_deep()) s_.reorder(std::vector{step = outer} + own);
      }
      s_.tensorize(own[0], precision);
    }
    if (product_.values) s_.tensorize(inner[0], precision);
    cache_operands(tile, step, tiling);
    if (scope_ != ir::Scope::warpgroup) return;
    recipe_.require_windows(product_.type == f32 ? bf16 : product_.type, loops.tensor);
    if (product_.values && recipe_.choose("overlap", {1, 0}) == 1) {
      for (const FusedProduct::Scores& scores : product_.scores) s_.overlap(scores.tensor);
    }
    const int64_t staging = tiling.height() * product_.width * product_.products * 2;
    const bool may_stage = product_.values && size_of(loops.tensor.dtype()) == 2 &&
                           ring_bytes(tiling) + staging + 2048 <= machine_.max_shared_bytes;
    if (may_stage && recipe_.choose("gather", {1, 0}) == 1)
      recipe_.attempt([&] { s_.cache_write(loops.tensor, tile, {shared}); });
    s_.persistent(tile, {static_cast<int>(recipe_.choose("cluster", {1, 2}))});
  }

  /// The scores pass through shared memory. The threads of a row share out its values, or else its keys.
  void by_threads(const FusedTiling& tiling) const {
    const int64_t across = std::min<int64_t>(tiling.groups == 1                         ? 32
                                             : product_.width > 128 || !product_.values ? 16
                                                                                        : 8,
                                             tiling.keys);
    const FusedLoops loops = split(tiling);
    std::vector<Loop> inner;
    Loop thread;
    if (product_.values) {
      const auto [pass, own, vector] = s_.split(loops.values[0], {infer, across, 4});
      thread = own;
      inner = std::vector{loops.keys} + loops.rows + std::vector{pass, vector};
    } else {
      const auto [pass, own] = s_.split(loops.keys, across);
      thread = own;
      inner = std::vector{pass} + loops.rows;
    }
    s_.reorder(loops.blocks + std::vector{loops.group, thread} + loops.steps + loops.own_loops_from + inner);
    const Loop tile = recipe_.join(loops.blocks);
    Loop step = loops.steps.back();
    s_.bind_thread(tile, block_x);
    s_.bind_thread(loops.group, thread_y);
    s_.bind_thread(thread, thread_x);
    for (const FusedProduct::Scores& scores : product_.scores) {
      const std::vector<Loop> own = attach(scores, loops.steps.back(), shared);
      const auto [down, rows] = s_.split(recipe_.join({own.begin(), own.end() - 2}), {tiling.groups, infer});
      const auto [keys, along] = s_.split(own[own.size() - 2], across);
      const auto [outer, middle, terms] = s_.split(own.back(), {infer, is_deep() ? depth_step() / 4 : 1, 4});
      s_.reorder(down, along, outer, middle, rows, keys, terms);
      s_.bind_thread(down, thread_y);
      s_.bind_thread(along, thread_x);
      s_.unroll(terms);
      if (is_deep()) step = outer;
    }
    cache_operands(tile, step, tiling);
  }

  const Recipe& recipe_;
  const FusedProduct& product_;
  ir::Scope scope_;
  Schedule& s_ = recipe_.s;
  const Structure& root_ = recipe_.root;
  const Machine& machine_ = recipe_.machine;
  std::vector<FusedProduct::Rows> rows_;  // that a tile has
  int64_t row_count_ = 1;
};

}  // namespace

bool schedule_fused_product(const Recipe& recipe, const FusedProduct& product) {
  constexpr int64_t fewest_keys = 16, fewest_rows = 16, too_many_to_store = int64_t{1} << 27;
  const Structure& root = recipe.root;
  const FusedTiles by_threads(recipe, product, ir::Scope::thread);
  const bool is_attention = product.has_running_maximum && product.values;
  const bool is_deep = product.depth > widest_row;
  if (root.spatial.size() == (product.values ? 1 : 0) || root.extent(root.reduced.back()) < fewest_keys ||
      product.width > widest_row || (is_deep && (product.values || product.scores.size() > 1)) ||
      (by_threads.row_count() < fewest_rows && !is_attention))
    return false;
  // Stored, a few deep scores can have smaller tiles, and a split reduction.
  constexpr int64_t scores_of_a_tile = int64_t{64} * 128;
  if (is_deep && typical_elements(recipe.s, product.scores[0].tensor.buffer()) <
                     scores_of_a_tile * recipe.machine.processors / 2)
    return false;
  const bool is_f32 = product.type == f32;
  const DType type = is_f32 && recipe.precision == Precision::split ? bf16 : product.type;
  const bool has_units = recipe.machine.costs.matrix_product.is_worthwhile &&
                         (!is_f32 || ir::takes_f32(recipe.machine, recipe.precision));
  for (const ir::Scope scope : {ir::Scope::warpgroup, ir::Scope::wave}) {
    const bool suits = scope == ir::Scope::wave || (type != f32 && by_threads.row_count() > 32);
    if (has_units && suits && ir::has_instruction(recipe.machine, type, scope) &&
        FusedTiles(recipe, product, scope).apply())
      return true;
  }
  // Ordinary arithmetic is slow enough to hide the traffic of stored scores, so it fuses only to save memory.
  return (is_attention ||
          typical_elements(recipe.s, product.scores[0].tensor.buffer()) >= too_many_to_store) &&
         by_threads.apply();
}

}  // namespace lanewise::dsl
