// Reductions along rows or columns, and chains of them (softmax, layer norm) in one launch. The outer axes
// number the independent problems; some threads share each one along its inner axes.
#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "dsl/recipes/reduction_chain.h"
#include "ir/plan/queries.h"
#include "ir/support/wide_block.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// How a block covers its problems.
struct Cover {
  int64_t outer_threads = 1, outer_lanes = 1;
  int64_t inner_threads = 1, inner_lanes = 1;
  int64_t steps = 1;         // unrolled
  bool is_resident = false;  // `steps` covers a whole problem, so its data can stay in registers
};

class ChainSchedule {
 public:
  ChainSchedule(const Recipe& recipe, std::vector<Link> chain)
      : recipe_(recipe), s_(recipe.s), chain_(std::move(chain)) {
    const Link& first = chain_.back();
    const Read* read = first.stage.dominant_read();
    along_rows_ = read == nullptr || without(read->contiguous, first.inner).empty();
    // Neighbouring windows overlap, even where a stride hides that.
    if (!first.outer.empty() && first.stage.has_window(first.outer.back()) &&
        first.stage.points(first.outer) >= machine_threads() && read != nullptr &&
        first.stage.extent(first.inner.back()) < recipe.machine.wave_size && !read->contiguous.empty() &&
        first.stage.has_window(read->contiguous[0]))
      along_rows_ = false;
    // Each lane has its own totals, and its own copy of the code that combines them.
    int64_t total_bytes = 0;
    for (const ir::Expr& total : first.stage.stage.totals) total_bytes += size_of(total->dtype());
    lanes_ = has_long_tuple() ? power_of_two(first.stage.vector_lanes(), 1, 256 / total_bytes)
                              : first.stage.vector_lanes();
    if (first.stage.has_long_terms()) lanes_ = 1;
    if (read != nullptr && !read->indices.empty())
      row_length_ = read->indices.size() > 1 ? read->buffer->shape.back() : ir::Expr(0);
    for (const Link& link : chain_) length_ = std::max(length_, link.stage.points(link.inner));
    if (chain_.size() == 1 && read != nullptr && root().is_bounded()) {
      // A few problems that share the large operand are worked on together.
      const Axes sharing = without(first.outer, read->axes);
      if (first.stage.is_constant(sharing) && first.stage.points(sharing) <= 8) together_ = sharing;
    }
    chain_[0].outer = without(chain_[0].outer, together_);
    if (chain_.size() == 1 && read != nullptr && read->contiguous.size() == 1 &&
        root().is_constant(root().reduced) && root().extent(read->contiguous[0]) >= 8) {
      // Threads follow the operand's rows, whichever axis walks those.
      for (Axes* axes : {&chain_[0].outer, &chain_[0].inner})
        std::ranges::stable_partition(*axes, [&](size_t axis) { return axis != read->contiguous[0]; });
    }
    problems_ = root().points(chain_[0].outer);
  }

  /// False if the problems are too few to keep the machine busy with one block for each.
  [[nodiscard]] bool is_worth_chaining() const {
    const int64_t processors = recipe_.machine.processors;
    if (along_rows_) return length_ <= 32768 || problems_ >= processors / 4;
    return length_ <= 2048 || problems_ / (8 * lanes_) >= processors / 4;
  }

  void apply() {
    const Cover cover = along_rows_ ? cover_for_rows() : cover_for_columns();
    if (split_across_blocks(cover)) return;
    const auto [problem, lanes] = deal_problems(cover);
    walk_inner(chain_[0], lanes, cover);
    for (const Link& link : std::span(chain_).subspan(1)) {
      s_.compute_at(link.stage.tensor, problem, {.scope = local});
      walk_inner(link, link.stage.loops(link.outer), cover);
    }
    if (chain_.size() > 1 && cover.is_resident) keep_rows(problem);
  }

 private:
  [[nodiscard]] const Structure& root() const { return recipe_.root; }
  [[nodiscard]] int64_t most_threads() const { return power_of_two(1024, 1, recipe_.machine.max_threads); }
  [[nodiscard]] int64_t machine_threads() const {
    return recipe_.machine.processors * recipe_.machine.costs.reduction.threads_to_fill_processor;
  }
  [[nodiscard]] bool is_known() const {
    return std::ranges::all_of(chain_, [](const Link& link) { return link.stage.is_known(link.inner); });
  }

  /// Exchanging one takes as long as a term does, and its terms are too long to unroll.
  [[nodiscard]] bool has_long_tuple() const { return chain_.back().stage.stage.totals.size() >= 8; }

  /// As in the forces between all pairs of bodies, where a thread can use what it reads for several problems.
  [[nodiscard]] bool all_problems_read_the_same() const {
    const Link& head = chain_[0];
    return chain_.size() == 1 && !head.outer.empty() && root().is_bounded() &&
           std::ranges::none_of(root().reads, [&](const Read& read) {
             return contains(read.axes, head.outer.back()) && intersect(read.axes, head.inner);
           });
  }

  /// As in quantised weights times a vector, where the vector would be most of what a thread loads.
  [[nodiscard]] bool shares_its_widest_read() const {
    const Link& head = chain_[0];
    if (chain_.size() > 1 || head.outer.empty() || root().reads.empty() || !root().is_bounded()) return false;
    const Read& own = *root().dominant_read();
    return contains(own.axes, head.outer.back()) && std::ranges::any_of(root().reads, [&](const Read& read) {
             const bool is_denser = size_of(read.buffer->dtype) * read.elements * problems_ >=
                                    2 * size_of(own.buffer->dtype) * own.elements;
             return !contains(read.axes, head.outer.back()) && !read.is_gather() &&
                    intersect(read.axes, head.inner) && is_denser;
           });
  }

  /// `lanes` problems for each thread, or fewer if a block could not exchange so many totals in shared
  /// memory.
  [[nodiscard]] int64_t exchangeable(int64_t lanes, int64_t threads) const {
    int64_t bytes = 1;
    for (const Link& link : chain_) {
      for (const ir::Expr& total : link.stage.stage.totals) bytes += size_of(total->dtype()) * threads;
    }
    const int64_t room =
        recipe_.machine.max_shared_bytes * int64_t{2} / 3;  // a long exchange takes several rounds
    return power_of_two(lanes, 1, room / (bytes * root().points(together_)));
  }

  void choose_steps(Cover& cover, int64_t usual_steps) const {
    if (has_long_tuple() || chain_.back().stage.has_long_terms()) return;
    const int64_t steps = ir::ceil_div(length_, cover.inner_threads * cover.inner_lanes);
    const int64_t elements = steps * cover.inner_lanes * cover.outer_lanes * root().points(together_);
    const bool is_large_block = cover.inner_threads * cover.outer_threads > 512;
    cover.is_resident =
        is_known() && elements <= (is_large_block ? 32 : 64) && (chain_.size() > 1 || steps <= 8);
    // Trips of equal length, so that the last is not mostly padding.
    const int64_t even_steps = ir::ceil_div(steps, ir::ceil_div(steps, usual_steps));
    cover.steps =
        cover.is_resident
            ? steps
            : std::min(recipe_.choose("steps", {cover.inner_lanes > 1 ? even_steps : usual_steps, 2, 4, 8}),
                       steps);
  }

  [[nodiscard]] Cover cover_for_rows() const {
    Cover cover = {.inner_lanes = lanes_along_row()};
    if (const int64_t most = all_problems_read_the_same() ? 8 : shares_its_widest_read() ? 4 : 1; most > 1)
      cover.outer_lanes = recipe_.choose(
          "rows", {power_of_two(problems_ / (8 * int64_t{recipe_.machine.processors}), 1, most), 1, 4, 8});
    const int64_t groups = ir::ceil_div(problems_, cover.outer_lanes);
    cover.inner_threads = threads_for_row(cover.inner_lanes, groups);
    // Each thread has more terms, so that exchanging its several totals costs no more for each term.
    if (shares_its_widest_read()) {
      const int64_t fewest = std::max<int64_t>(machine_threads() / groups / 2, recipe_.machine.wave_size);
      cover.inner_threads =
          power_of_two(cover.inner_threads / cover.outer_lanes, fewest, cover.inner_threads);
    }
    if (needs_wide_block(cover.inner_lanes)) cover.inner_threads = threads_for_wide_row(cover);
    cover.outer_threads = rows_for_block(cover.inner_threads, groups);
    choose_steps(cover, cover.inner_lanes > 1 ? 4 : 8);
    return cover;
  }

  /// The widest vector that is aligned in every row.
  [[nodiscard]] int64_t lanes_along_row() const {
    const int64_t lanes = row_length_ == ir::Expr(0) ? lanes_ : aligned_lanes(row_length_, lanes_);
    const Link& first = chain_.back();
    if (first.inner.size() <= 1) return lanes;
    return aligned_lanes(first.stage.stage.axes[first.inner.back()].var->var->extent, lanes);
  }

  /// Few problems get more threads each, and a lone reduction needs fewer than a chain does to hide its
  /// latency.
  [[nodiscard]] int64_t threads_for_row(int64_t lanes, int64_t groups) const {
    const int64_t vectors = ir::ceil_div(length_, lanes);
    const int64_t to_cover = ir::ceil_div(vectors, std::max<int64_t>(4, 16 / lanes));
    const int64_t to_fill_machine = std::min(machine_threads() / groups, vectors);
    const int64_t to_coalesce = std::min<int64_t>(vectors, 32 / lanes);
    const int64_t most = !is_known() ? 128 : chain_.size() == 1 ? 256 : length_ <= 65536 ? 512 : 1024;
    const int64_t limit = std::min(
        {root().is_bounded() ? most : 32, most_threads(), recipe_.machine.has_shuffles ? most : 512});
    const int64_t usual = power_of_two(has_long_tuple() ? std::max(to_fill_machine / 2, length_ / 8)
                                                        : std::max({to_cover, to_fill_machine, to_coalesce}),
                                       1, limit);
    return recipe_.choose("row_threads",
                          {usual, std::max<int64_t>(usual / 2, 1), std::min(usual * 2, most_threads()),
                           std::max<int64_t>(usual / 4, 1)});
  }

  /// A row that one processor's cache cannot hold is spread over a cluster, each block of which then has room
  /// for parts of other rows to work on meanwhile. So is one of scalar reads that then fits in registers.
  [[nodiscard]] bool needs_wide_block(int64_t lanes) const {
    return chain_.size() > 1 && is_known() && recipe_.machine.has_tma &&
           (length_ * 16 / lanes_ > recipe_.machine.costs.reduction.cached_row_bytes ||
            (lanes == 1 && length_ > 32768));
  }

  [[nodiscard]] int64_t threads_for_wide_row(const Cover& cover) const {
    constexpr int64_t wide = 2 * int64_t{ir::wide_block::longest_block};
    const int64_t usual = cover.inner_lanes > 1 || length_ <= 32 * wide ? wide : 2 * wide;
    return recipe_.choose("wide_threads", {usual, wide, 2 * wide, cover.inner_threads});
  }

  /// Short rows share a block, while that leaves a block for each processor.
  [[nodiscard]] int64_t rows_for_block(int64_t row_threads, int64_t groups) const {
    const int64_t rows = power_of_two(groups / recipe_.machine.processors, 1, 1024);
    return std::clamp<int64_t>(std::min<int64_t>(128, most_threads()) / row_threads, 1,
                               std::max<int64_t>(rows, 32 / row_threads));
  }

  [[nodiscard]] Cover cover_for_columns() const {
    const Axes& outer = chain_[0].outer;
    // Problems whose lengths come from data cannot share a loop.
    Cover cover = threads_for_columns(outer.empty() || !root().is_bounded()
                                          ? 1
                                          : aligned_lanes(root().stage.axes[outer.back()].extent, lanes_));
    const int64_t lanes = exchangeable(cover.outer_lanes, cover.inner_threads * cover.outer_threads);
    if (cover.inner_threads > 1) cover.outer_lanes = lanes;
    choose_steps(cover, 8);
    return cover;
  }

  [[nodiscard]] Cover threads_for_columns(int64_t lanes) const {
    Cover cover = {.outer_lanes = lanes};
    const int64_t vectors = ir::ceil_div(problems_, cover.outer_lanes);
    const int64_t wanted = root().is_bounded() ? std::min(machine_threads() / vectors, length_ / 4) : 1;
    // Where one problem cannot be spread over several blocks, narrow blocks keep more processors busy.
    const bool is_narrow =
        (chain_.size() > 1 || length_ <= 2048) && vectors < 32 * int64_t{recipe_.machine.processors};
    const int64_t threads =
        power_of_two(recipe_.choose_threads(is_narrow && wanted > 32 ? 512 : 256), 1, most_threads());
    const int64_t across =
        power_of_two(vectors, 1, recipe_.choose("column_threads", {is_narrow ? 8 : 32, 8, 16, 32, 64}));
    cover.inner_threads = power_of_two(wanted, 1, threads / across);
    cover.outer_threads = power_of_two(vectors, 1, threads / cover.inner_threads);
    return cover;
  }

  /// Split-K: where the problems are too few to fill the machine, a second launch adds up the blocks' totals.
  [[nodiscard]] bool split_across_blocks(const Cover& cover) const {
    if (chain_.size() > 1 || !recipe_.may_factor || !root().is_bounded() ||
        root().spatial.size() == ir::limits::rank)
      return false;
    const int64_t blocks = ir::ceil_div(problems_, cover.outer_threads * cover.outer_lanes);
    const int64_t run = cover.inner_threads * cover.inner_lanes * cover.steps;
    const int64_t threads = cover.inner_threads * cover.outer_threads;
    // A second launch costs about as much as four round trips to memory.
    const int64_t most = length_ / run <= 8 ? 1 : length_ / run / 2;
    const int64_t usual = power_of_two(machine_threads() / (blocks * threads), 1, most);
    if (blocks * threads * 2 >= machine_threads()) return false;
    const int64_t parts =
        recipe_.choose("parts", {usual, std::max<int64_t>(usual / 2, 1), std::min(usual * 2, most), 1});
    if (parts > 1) recipe_.factor_reduction(recipe_.join(root().loops(root().reduced)), parts, run);
    return parts > 1;
  }

  /// Deals the root's outer axes out to blocks and threads. Returns the loop that picks a thread's problems,
  /// and the loops over them.
  std::pair<Loop, std::vector<Loop>> deal_problems(const Cover& cover) {
    const Link& head = chain_[0];
    std::vector<Loop> lanes = root().loops(together_);
    s_.reorder(root().loops(head.outer) + lanes + root().loops(head.inner));
    if (head.outer.empty()) return {root().loop(head.inner[0]), lanes};
    const auto [block, thread, lane] =
        s_.split(recipe_.join(root().loops(head.outer)), {infer, cover.outer_threads, cover.outer_lanes});
    s_.bind_thread(block, block_x);
    s_.bind_thread(thread, along_rows_ ? thread_y : thread_x);
    lanes.push_back(lane);
    return {thread, lanes};
  }

  /// Deals a stage's inner axes out to the threads, with `lanes` of its outer loops innermost.
  void walk_inner(const Link& link, const std::vector<Loop>& lanes, const Cover& cover) {
    const auto [trip, step, thread, lane] =
        s_.split(recipe_.join(link.stage.loops(link.inner)),
                 {infer, cover.steps, cover.inner_threads, cover.inner_lanes});
    s_.reorder(std::vector{thread, trip, step} +
               (along_rows_ ? lanes + std::vector{lane} : std::vector{lane} + lanes));
    s_.bind_thread(thread, along_rows_ ? thread_x : thread_y);
    // Without vectors in memory, arithmetic still gains from them.
    const bool is_scalar =
        along_rows_ && cover.inner_lanes == 1 && cover.steps % 4 == 0 && !link.stage.stage.reducer;
    is_scalar ? s_.vectorize(step) : s_.unroll(step);
    if (!is_scalar) s_.vectorize(along_rows_ || lanes.empty() ? lane : lanes.back());
    // Each pass over a row starts with what the one before it left in the cache.
    if (!cover.is_resident && (&chain_.back() - &link) % 2 == 1) s_.reverse(trip);
    if (!cover.is_resident && link.inner.size() <= 1 && link.stage.is_bounded()) load_ahead(link, trip);
  }

  /// All of a trip's loads start together, whatever branches its arithmetic has.
  void load_ahead(const Link& link, const Loop& trip) {
    const Read* read = link.stage.dominant_read();
    const ir::Stage* producer = read != nullptr ? ir::producer_of(s_.plan(), read->buffer) : nullptr;
    if (read == nullptr || read->in_long_loop || read->unravels(link.inner) ||
        (producer != nullptr && producer->attachment))
      return;
    if (recipe_.attempt([&] { s_.cache_local(Tensor(read->buffer), trip); }))
      s_.pipeline(
          trip, static_cast<int>(recipe_.choose("buffers", {chain_.size() > 1 && is_known() ? 2 : 1, 1, 2})));
  }

  /// Reads once what several stages of the chain read.
  void keep_rows(const Loop& at) {
    std::vector<ir::Buffer> seen;
    for (const Link& link : chain_) {
      if (link.inner.size() > 1) return;
    }
    for (const Link& link : chain_) {
      for (const Read& read : link.stage.reads) {
        if (!contains(read.axes, link.inner[0]) || read.in_long_loop || read.unravels(link.inner)) continue;
        seen.push_back(read.buffer);
        if (std::ranges::count(seen, read.buffer) == 2)
          recipe_.attempt([&] { s_.cache_local(Tensor(read.buffer), at); });
      }
    }
  }

  const Recipe& recipe_;
  Schedule& s_;
  std::vector<Link> chain_;
  Axes together_;
  bool along_rows_ = true;
  int64_t lanes_ = 1, length_ = 1, problems_ = 1;
  ir::Expr row_length_ = 0;  // of the largest operand; 0 if it has a single row
};

}  // namespace

bool schedule_reduction(const Recipe& recipe) {
  std::vector<Link> chain = chain_of(recipe.s, recipe.root);
  if (chain.size() > 1 && !chain[0].outer.empty()) {
    ChainSchedule whole(recipe, chain);
    if (whole.is_worth_chaining() && recipe.attempt([&] { whole.apply(); })) return true;
  }
  const Structure& root = recipe.root;
  if (root.is_local()) return false;
  if (!root.is_bounded() && root.reduced.size() > 1) return false;
  ChainSchedule(recipe, {{root, root.spatial, root.reduced}}).apply();
  return true;
}

}  // namespace lanewise::dsl
