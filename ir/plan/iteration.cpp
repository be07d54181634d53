#include "ir/plan/iteration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "ir/bounds.h"
#include "ir/plan/queries.h"
#include "ir/printer.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

/// A loop, whether it is still in the nest or has been split or fused.
struct Range {
  Expr extent;  // in terms of sizes
  Expr exact;
  bool is_bounded = true;
  AxisKind kind = AxisKind::parallel;
  Expr value;
  Expr in_digits;     // if defined, `value` as in Iteration::in_digits
  Expr fused_extent;  // if defined, more than `extent`, so that clusters of blocks divide it

  [[nodiscard]] const Expr& padded() const { return fused_extent.defined() ? fused_extent : extent; }
};

class Iterator {
 public:
  Iterator(const Stage& stage, const IterationOptions& options) : stage_(stage), options_(options) {}

  Iteration run(const Exprs& extents) {
    for (size_t n = 0; n < stage_.axes.size(); ++n) {
      const Axis& axis = stage_.axes[n];
      Expr exact = n < extents.size() ? extents[n] : axis.extent;
      // Clamped at both ends, a length from data keeps indices narrow.
      if (exact->op == Op::Min && exact->reads_memory && !has_reduction(exact)) exact = maximum(exact, 0);
      ranges_[axis.loop] = {extent_limit(exact), exact, largest_extent(exact).has_value(), axis.kind};
    }
    for (const auto& rewrite : stage_.rewrites) std::visit([this](const auto& step) { size(step); }, rewrite);
    for (const PlannedLoop& loop : stage_.loops) ranges_[loop.id].value = value_of(loop, ranges_[loop.id]);
    for (auto rewrite = stage_.rewrites.rbegin(); rewrite != stage_.rewrites.rend(); ++rewrite) {
      std::visit([this](const auto& step) { undo(step); }, *rewrite);
    }
    for (const Axis& axis : stage_.axes) {
      const Range& range = ranges_[axis.loop];
      result_.positions.push_back(range.value);
      result_.in_digits.push_back(range.in_digits.defined() ? range.in_digits : range.value);
      if (range.exact != range.extent) guard(range, range.exact);
    }
    return std::move(result_);
  }

 private:
  static Range part_of(const Range& whole, const Expr& stride) {
    return {ceil_div(whole.extent, stride), ceil_div(whole.exact, stride), whole.is_bounded, whole.kind};
  }

  void size(const Split& split) {
    const Range whole = ranges_[split.whole];
    int64_t known = 1;
    for (const int64_t factor : split.factors) known *= std::abs(factor);
    const auto inferred = std::ranges::find(split.factors, inferred_factor);
    if (inferred == split.factors.end() && !is_true(le(whole.extent, known))) {
      throw Refusal(
          fmt::format(
              "the factors {} cover {} iterations, but the loop has {}; leave one factor to be inferred",
              fmt::join(split.factors, " x "), known, to_string(whole.extent)),
          split.whole);
    }
    if (!whole.is_bounded && inferred != split.factors.begin()) {
      throw Refusal("the loop's extent depends on data, so only its outermost factor can be inferred",
                    split.whole);
    }
    for (size_t n = 0; n < split.parts.size(); ++n) {
      const int64_t factor = split.factors[n];
      Range part =
          factor == inferred_factor ? part_of(whole, known) : Range{factor, factor, true, whole.kind};
      if (n > 0) part.exact = part.extent;
      ranges_[split.parts[n]] = part;
    }
  }

  /// A persistent loop visits the last two of the loops that it joins in bands.
  [[nodiscard]] int persistence_of(const Fuse& fuse) const {
    const auto whole = std::ranges::find(stage_.loops, fuse.whole, &PlannedLoop::id);
    const bool is_persistent = whole != stage_.loops.end() && whole->persistent > 0 && fuse.parts.size() > 1;
    return is_persistent && rows_share_an_operand(fuse.parts[fuse.parts.size() - 2]) ? whole->persistent : 0;
  }

  /// Then the split's own guard catches the iterations past the loop's end.
  [[nodiscard]] bool leads_a_split(LoopId loop) const {
    return std::ranges::any_of(stage_.rewrites, [&](const auto& rewrite) {
      const auto* split = std::get_if<Split>(&rewrite);
      return split != nullptr && split->parts[0] == loop;
    });
  }

  /// Bands pay only where the rows of tiles stream the same part of an operand, as those of a batch do not.
  [[nodiscard]] bool rows_share_an_operand(LoopId rows) const {
    const auto uses_axis = [&](const Expr& read, size_t axis) { return uses(read, stage_.axes[axis].var); };
    const std::vector<size_t> axes = axes_of(stage_, rows);
    return !stage_.reducer ||
           std::ranges::any_of(loads_in(unmasked(stage_).values[0]), [&](const Expr& read) {
             return read->indices().size() > 1 &&
                    std::ranges::none_of(axes, [&](size_t axis) { return uses_axis(read, axis); }) &&
                    std::ranges::any_of(std::views::iota(rank_of(stage_), stage_.axes.size()),
                                        [&](size_t axis) { return uses_axis(read, axis); });
           });
  }

  void size(const Fuse& fuse) {
    Expr extent = 1;
    if (const int cluster = persistence_of(fuse); cluster > 1) {
      Range& row = ranges_[fuse.parts[fuse.parts.size() - 2]];
      row.fused_extent = ceil_div(row.extent, cluster) * cluster;
    }
    for (const LoopId part : fuse.parts) {
      if (!ranges_[part].is_bounded)
        throw Refusal("a loop whose extent depends on data cannot be fused", part);
      if (has_too_many_elements(Exprs{extent, ranges_[part].extent})) {
        throw Refusal(fmt::format("a loop may have at most {} iterations", limits::extent), part);
      }
      extent = extent * ranges_[part].padded();
    }
    ranges_[fuse.whole] = {extent, extent, true, ranges_[fuse.parts[0]].kind};
  }

  Expr add_loop(const PlannedLoop& loop, const Range& range) {
    const bool early = options_.starts_early && options_.starts_early(loop.id);
    Expr var = loop_variable(loop.name, range.extent);
    if (early) var = index_variable(loop.name, {-limits::slide_warmup, var->range.high}, range.extent);
    result_.loops.push_back({loop, var, range.exact, range.is_bounded});
    return range.extent == Expr(1) && !early ? Expr(0) : var;
  }

  Expr add_loops(const PlannedLoop& loop, Range range) {
    const int wave = options_.wave_size;
    if (loop.kind != LoopKind::bound || loop.axis != lane || is_true(le(range.extent, wave))) {
      return add_loop(loop, range);
    }
    const PlannedLoop waves = {
        .id = invent_loop_id(), .name = loop.name + "_step", .axis_kind = loop.axis_kind};
    const Expr outer = add_loop(waves, part_of(range, wave));
    range.value = outer * wave + add_loop(loop, {wave, wave});
    if (range.is_bounded) guard(range, range.extent);
    return range.value;
  }

  Expr value_of(const PlannedLoop& loop, Range range) {
    if (!loop.reversed) return add_loops(loop, range);
    if (!range.is_bounded) throw Refusal("a loop whose extent depends on data cannot be reversed", loop.id);
    range.exact = range.extent;
    return range.extent - 1 - add_loops(loop, range);
  }

  void undo(const Split& split) {
    Range& whole = ranges_[split.whole];
    whole.value = whole.in_digits = 0;
    for (const LoopId id : split.parts) {
      const Range& part = ranges_[id];
      Expr digit = part.in_digits.defined() ? part.in_digits : part.value;
      if (id != split.parts[0] && part.value->range.high >= part.extent->range.high)
        result_.digits[digit = loop_variable("digit", part.extent)] = part.value;
      const Expr weight = id == split.parts[0] ? Expr(0) : part.extent;
      whole.value = whole.value * weight + part.value;
      whole.in_digits = whole.in_digits * weight + digit;
    }
    if (whole.is_bounded && !leads_a_split(split.whole)) guard(whole, whole.extent);
  }

  /// The outermost part gets no remainder, so that a point past the end lies outside the tensor too.
  void undo(const Fuse& fuse) {
    Expr rest = ranges_[fuse.whole].value;
    size_t n = fuse.parts.size();
    if (persistence_of(fuse) > 0) {
      Range &row = ranges_[fuse.parts[n - 2]], &column = ranges_[fuse.parts[n - 1]];
      const Expr tiles = row.padded() * column.extent;
      std::tie(row.value, column.value) =
          banded_order(n > 2 ? rest % tiles : rest, row.padded(), column.extent);
      if (!leads_a_split(fuse.parts[n - 2])) guard(row, row.extent);
      rest = rest / tiles;
      if ((n -= 2) == 0) return;
    }
    while (n-- > 1) {
      Range& part = ranges_[fuse.parts[n]];
      part.value = rest % part.extent;
      rest = rest / part.extent;
    }
    ranges_[fuse.parts[0]].value = rest;
  }

  void guard(const Range& range, const Expr& limit) {
    const Expr condition = lt(range.value, limit);
    if (!is_true(condition)) result_.guards.push_back({condition, range.kind});
  }

  const Stage& stage_;
  const IterationOptions& options_;
  std::map<LoopId, Range> ranges_;
  Iteration result_;
};

}  // namespace

std::pair<Expr, Expr> banded_order(const Expr& number, const Expr& rows, const Expr& columns) {
  constexpr int64_t tallest = 16;
  const int64_t even = std::gcd(rows->congruence.divisor(), tallest);
  if (columns == Expr(1)) return {number, 0};
  if (is_true(le(rows, tallest))) return {number % rows, number / rows};
  if (even >= tallest / 2) return {number / (columns * even) * even + number % even, number / even % columns};
  // The last band is shorter. Whole pairs of rows stay together, for clusters.
  const int64_t unit = std::gcd<int64_t>(even, 2), height = tallest / unit;
  const Expr band = number / unit / (columns * height), within = number / unit % (columns * height);
  const Expr actual = maximum(minimum(rows / unit - band * height, height), 1);
  return {index_below(rows / unit, band * height + within % actual) * unit + number % unit,
          index_below(columns, within / actual)};
}

Iteration iterate(const Stage& stage, const Exprs& extents, const IterationOptions& options) {
  return Iterator(stage, options).run(extents);
}

}  // namespace lanewise::ir
