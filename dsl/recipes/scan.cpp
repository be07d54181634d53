// A block scans a tile in its registers. With many sequences it then goes on to the next tile of its own.
// With few, each tile has a block, which looks back at those before it.
#include <algorithm>

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {
namespace {

class ScanTiles {
 public:
  explicit ScanTiles(const Recipe& recipe) : recipe_(recipe) {
    constexpr int64_t registers_for_terms = 32;
    int64_t words = 0;
    for (const ir::Expr& total : root_.stage.scan->totals)
      words += total->dtype() == bool_ ? 0 : std::max(size_of(total->dtype()) / 4, 1);
    const int64_t usual =
        power_of_two(registers_for_terms, 2, registers_for_terms / std::max<int64_t>(words, 1));
    terms_ = std::max<int64_t>(recipe.choose("terms", {usual, usual / 2, usual * 2}), 1);
  }

  void apply() const {
    const size_t last = root_.spatial.back();
    const int64_t widest = std::min<int64_t>(root_.vector_lanes(), std::max<int64_t>(terms_ / 2, 1));
    const bool is_one_row = root_.spatial.size() == 1 && !root_.stage.reversed;
    const int64_t lanes = is_one_row ? widest : aligned_lanes(root_.stage.axes[last].extent, widest);
    const bool has_columns = std::ranges::any_of(
        parallel_, [&](size_t axis) { return axis > ordered_ && root_.extent(axis) > 1; });
    has_columns ? down_columns(lanes) : along_rows(lanes);
  }

 private:
  /// A run-time count of sequences may be far below a typical one.
  [[nodiscard]] bool looks_back(int64_t blocks, int64_t tile) const {
    const bool is_known = root_.is_known({ordered_});
    if (is_known && root_.extent(ordered_) <= tile) return false;
    const bool has_few = blocks < 4 * machine_.processors || !root_.is_known(parallel_);
    const bool is_long = !is_known || root_.extent(ordered_) > 2 * tile;
    return recipe_.choose("look_back", {has_few && is_long ? 1 : 0, has_few && is_long ? 0 : 1}) == 1;
  }

  /// The tiles of one sequence start together, unless other sequences lie beside it in memory.
  void bind_blocks(const std::vector<Loop>& sequences, const Loop& tiles, bool spans_blocks,
                   bool has_columns) const {
    if (spans_blocks) s_.bind_thread(tiles, has_columns ? block_y : block_x);
    if (!sequences.empty())
      s_.bind_thread(recipe_.join(sequences), spans_blocks && !has_columns ? block_y : block_x);
  }

  /// A wave reads runs of whole vectors, and scans each by shuffles. Without those, a thread's terms are one
  /// run.
  void along_rows(int64_t lanes) const {
    const int64_t length = root_.is_known({ordered_}) ? root_.extent(ordered_) : ir::limits::extent;
    const int64_t vectors = ir::ceil_div(length, lanes), wave = power_of_two(vectors, 1, machine_.wave_size);
    const int64_t rows = root_.points(parallel_);
    const int64_t work =
        root_.is_known(root_.spatial) ? rows * vectors / (threads_ * machine_.processors) : terms_;
    const int64_t most_runs =
        std::min(terms_ / lanes, std::max({work, ir::ceil_div(vectors, threads_), int64_t{1}}));
    const int64_t runs = power_of_two(ir::ceil_div(vectors, wave), 1, most_runs);
    const int64_t waves = power_of_two(ir::ceil_div(vectors, wave * runs), 1, threads_ / wave);
    const int64_t beside = power_of_two(rows, 1, threads_ / (waves * wave));

    s_.reorder(root_.loops(parallel_) + root_.loops({ordered_}));
    std::vector<Loop> sequences = root_.loops(parallel_);
    if (beside > 1) {
      const auto [block, row] = s_.split(recipe_.join(sequences), beside);
      s_.bind_thread(row, thread_z);
      sequences = {block};
    }
    const bool interleaves = machine_.has_shuffles;
    const auto [tile, outer, second, third, lane] = s_.split(
        root_.loop(ordered_), {infer, waves, interleaves ? runs : wave, interleaves ? wave : runs, lanes});
    if (waves > 1) s_.bind_thread(outer, thread_y);
    s_.bind_thread(interleaves ? third : second, thread_x);
    s_.unroll(interleaves ? second : third);
    s_.vectorize(lane);
    bind_blocks(sequences, tile, looks_back(rows / beside, waves * runs * wave * lanes), false);
  }

  /// Threads side by side read a row's vectors. Each takes some rows in turn, and shares its column with
  /// others unless the columns alone fill the machine.
  void down_columns(int64_t lanes) const {
    const size_t columns = parallel_.back();
    const int64_t vectors = ir::ceil_div(root_.extent(columns), lanes),
                  steps = std::max<int64_t>(terms_ / lanes, 1);
    const bool fills_machine =
        root_.is_known(parallel_) && root_.points(parallel_) / lanes >= int64_t{512} * machine_.processors;
    const int64_t length = root_.is_known({ordered_}) ? root_.extent(ordered_) : ir::limits::extent;
    const int64_t fewest = power_of_two(vectors, 1, recipe_.choose("row_threads", {16, 8, 32}));
    const int64_t down =
        fills_machine && vectors >= 32 ? 1 : power_of_two(ir::ceil_div(length, steps), 1, threads_ / fewest);
    const int64_t across = power_of_two(vectors, 1, threads_ / down);

    const auto [column_block, column, lane] = s_.split(root_.loop(columns), {infer, across, lanes});
    const auto [tile, thread, step] = s_.split(root_.loop(ordered_), {infer, down, steps});
    const std::vector<Loop> sequences =
        root_.loops(without(parallel_, {columns})) + std::vector{column_block};
    s_.reorder(sequences + std::vector{column, tile, thread, step, lane});
    s_.bind_thread(column, thread_x);
    if (down > 1) s_.bind_thread(thread, thread_y);
    s_.unroll(step);
    s_.vectorize(lane);
    bind_blocks(sequences, tile,
                down > 1 && looks_back(root_.points(parallel_) / (across * lanes), down * steps), true);
  }

  const Recipe& recipe_;
  Schedule& s_ = recipe_.s;
  const Structure& root_ = recipe_.root;
  const Machine& machine_ = recipe_.machine;
  size_t ordered_ = *ir::ordered_axis(root_.stage);
  Axes parallel_ = without(root_.spatial, {ordered_});
  int64_t threads_ = recipe_.choose_threads(256);
  int64_t terms_ = 1;  // of a thread
};

}  // namespace

bool schedule_scan(const Recipe& recipe) {
  if (!recipe.root.stage.scan) return false;
  ScanTiles(recipe).apply();
  return true;
}

}  // namespace lanewise::dsl
