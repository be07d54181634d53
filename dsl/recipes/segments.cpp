// Reductions whose lengths come from data, as over the rows of a sparse matrix. A few threads share each row,
// and where rows could be very uneven, their terms are balanced first.
#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

class Segments {
 public:
  explicit Segments(const Recipe& recipe) : recipe_(recipe) {
    for (const size_t axis : root_.spatial)
      (ir::uses(term_.extent, root_.stage.axes[axis].var) ? rows_ : columns_).push_back(axis);
    for (const Read& read : root_.reads) {
      const auto starts_at_data = [&](const ir::Expr& index) {
        return ir::Affine(index).coefficient_of(term_.var) == 1 && index->reads_memory;
      };
      const auto packed = std::ranges::find_if(read.indices, starts_at_data);
      if (packed != read.indices.end()) packed_terms_ = read.buffer->shape[packed - read.indices.begin()];
    }
  }

  /// Rows that are padded to one length are as good as plain ones.
  [[nodiscard]] bool are_ragged() const {
    return !root_.is_bounded() ||
           (packed_terms_.defined() && term_.var->range.high >= 4 * mean_length() && !rows_.empty());
  }

  void apply() const {
    const int64_t length = mean_length();
    if (!balance()) return walk(length);
    // What is left of a row is no longer than a part.
    const Structure rest(s_, *ir::producer_of(s_.plan(), root_.tensor.buffer()));
    const Recipe remainder = {s_, recipe_.machine, recipe_.knobs, rest};
    Segments(remainder).walk(std::min(length, part_terms));
  }

 private:
  static constexpr int64_t part_terms = 64;

  [[nodiscard]] int64_t mean_length() const {
    constexpr int64_t sparse_row = 16;
    if (!recipe_.may_factor) return part_terms;
    if (!packed_terms_.defined() || !root_.is_constant(rows_)) return sparse_row;
    const std::optional<int64_t> terms = ir::as_integer(packed_terms_);
    return terms ? std::max<int64_t>(*terms / root_.points(rows_), 1) : sparse_row;
  }

  /// It takes four more launches, which a short longest row does not repay.
  [[nodiscard]] bool balance() const {
    constexpr int64_t long_row = 1 << 16, most_parts = 1 << 18, parts_of_any_size = 1 << 15;
    if (!recipe_.may_factor || term_.var->range.high < long_row) return false;
    const std::optional<int64_t> terms =
        packed_terms_.defined() ? ir::as_integer(packed_terms_) : std::nullopt;
    const int64_t room = most_parts * 4 / std::max<int64_t>(root_.points(columns_), 4);
    const int64_t usual =
        std::max<int64_t>(std::min(terms ? ir::ceil_div(*terms, part_terms) : parts_of_any_size, room), 1);
    const int64_t parts =
        recipe_.choose("parts", {usual, ir::ceil_div(usual, 4), ir::ceil_div(usual, 16), 0});
    if (parts == 0) return false;
    const std::vector<Tensor> before = s_.stages();
    if (!recipe_.attempt([&] { s_.balance(root_.loop(root_.reduced[0]), parts); })) return false;
    for (const Tensor& tensor : s_.stages()) {
      if (std::ranges::count(before, tensor) == 0) recipe_.schedule_added(tensor);
    }
    return true;
  }

  /// Neighbouring threads take neighbouring columns if there are any, and otherwise neighbouring terms.
  void walk(int64_t length) const {
    const bool has_columns = !columns_.empty() && columns_.back() == root_.spatial.back();
    const int64_t lanes =
        has_columns ? aligned_lanes(root_.stage.axes[columns_.back()].extent, root_.vector_lanes()) : 1;
    const int64_t across = has_columns ? root_.extent(columns_.back()) / lanes : 1;
    const int64_t usual = power_of_two(length / 4, 4, recipe_.machine.wave_size / across);
    const int64_t sharing = recipe_.choose("row_threads", {usual, 2, 4, 8, 16, 32});
    const int64_t threads = std::max<int64_t>(recipe_.choose_threads(128) / sharing, 1);

    std::vector<Loop> points = root_.loops(root_.spatial), vector;
    if (lanes > 1) {
      const auto [outer, lane] = s_.split(points.back(), lanes);
      points.back() = outer;
      vector = {lane};
    }
    const auto [trip, step, thread] =
        s_.split(root_.loop(root_.reduced[0]), {infer, recipe_.choose("steps", {4, 2, 8}), sharing});
    s_.reorder(points + std::vector{thread, trip, step} + vector);
    if (!points.empty()) {
      const auto [block, row] = s_.split(recipe_.join(points), threads);
      s_.bind_thread(block, block_x);
      s_.bind_thread(row, has_columns ? thread_x : thread_y);
    }
    s_.bind_thread(thread, has_columns ? thread_y : thread_x);
    s_.unroll(step);
    if (lanes > 1) s_.vectorize(vector[0]);
  }

  const Recipe& recipe_;
  Schedule& s_ = recipe_.s;
  const Structure& root_ = recipe_.root;
  const ir::Axis& term_ = root_.stage.axes.back();
  Axes rows_, columns_;    // the axes that the length depends on, and the others
  ir::Expr packed_terms_;  // of all rows, if they lie end to end in an array
};

}  // namespace

bool schedule_segments(const Recipe& recipe) {
  const Structure& root = recipe.root;
  if (root.reduced.size() != 1 || !root.stage.axes.back().extent->reads_memory) return false;
  const Segments segments(recipe);
  return (segments.are_ragged() || !recipe.may_factor) && recipe.attempt([&] { segments.apply(); });
}

}  // namespace lanewise::dsl
