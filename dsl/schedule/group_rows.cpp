// A counting sort of the rows by their key. Each key's rows fill whole tiles, and its last row is repeated to
// fill the last one.
#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/bounds.h"
#include "ir/search.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Exprs;
using ir::Refusal;
using ir::Stage;

/// The first position of `list`, a rising row of `length` counts, whose count is above `count`.
ir::Expr first_above(const Stage& list, Exprs row, const ir::Expr& length, const ir::Expr& count) {
  row.emplace_back();
  return ir::index_below(length, ir::partition_point(length->range.high, [&](const ir::Expr& position) {
                           row.back() = position;
                           return ir::lt(position, length) &&
                                  ir::le(dsl::results_at(list, row)[0],
                                         ir::cast(list.results[0].buffer->dtype, count));
                         }));
}

}  // namespace

Tensor Schedule::group_rows(const Loop& loop, int tile) {
  std::optional<Tensor> result;
  dsl::Edit::apply(state_, "group_rows", {}, {loop}, [&](dsl::Edit& edit) {
    constexpr int largest_tile = 1024;
    size_t index = dsl::find_loop(edit.state(), loop).stage;
    Stage stage = edit.stages()[index];
    if (tile < 1 || tile > largest_tile)
      throw Refusal(fmt::format("a tile has 1 to {} rows, not {}", largest_tile, tile));
    if (!stage.reducer || stage.touched || stage.attachment || !stage.companions.empty() ||
        ir::ordered_axis(stage))
      throw Refusal(fmt::format("{} must be a plain reduction that no step has changed", stage.name));
    dsl::check_is_silent(stage);
    const size_t axis = std::ranges::find(stage.axes, loop.id, &ir::Axis::loop) - stage.axes.begin();
    const std::optional<dsl::RowKey> key = dsl::key_of_rows(stage, axis);
    if (!key) {
      throw Refusal(
          fmt::format("the terms must read a tensor at an index from data that only {0} decides, as in "
                      "W[expert[{0}], j, k], along a dimension of at most {1}",
                      loop.name, dsl::RowKey::most_values));
    }
    const ir::Expr row = stage.axes[axis].var, rows = stage.axes[axis].extent,
                   own = ir::index_below(key->values, key->index);
    const DType type = rows->range.high <= ir::highest(i32).integer / 2 ? i32 : i64;
    const ir::Expr value = ir::loop_variable("key", key->values);
    const Stage ranks = dsl::running_sum(stage.name + "_rank", {value, row}, ir::eq(own, value), type);
    const ir::Expr members = dsl::results_at(ranks, {value, rows - 1})[0];
    const Stage ends =
        dsl::running_sum(stage.name + "_ends", {value},
                         (members + ir::constant(type, tile - 1.0)) / ir::constant(type, tile), type);
    const auto first_slot = [&](const ir::Expr& of) {
      return ir::select(ir::lt(0, of), dsl::results_at(ends, {of - 1})[0] * ir::constant(type, tile),
                        ir::zero({type}));
    };

    const ir::Expr tiles = (rows + key->values * (tile - 1)) / tile;
    const ir::Expr group = ir::loop_variable("group", tiles), member = ir::loop_variable(loop.name, tile);
    Stage keys = dsl::stage_of_values(stage.name + "_key", {group},
                                      {ir::cast(type, first_above(ends, {}, key->values, group))});
    const ir::Expr shared_key = ir::index_below(key->values, dsl::results_at(keys, {group})[0]);
    Stage sources = dsl::stage_of_values(
        stage.name + "_row", {group, member},
        {ir::cast(type, first_above(ranks, {shared_key}, rows,
                                    ir::cast(type, group * tile + member) - first_slot(shared_key)))});

    keys.is_stored = sources.is_stored = true;

    Exprs axes = ir::spatial_variables(stage);
    axes[axis] = member;
    axes.insert(axes.begin(), group);
    const ir::Expr source = ir::index_below(rows, dsl::results_at(sources, {group, member})[0]);
    Exprs values;
    for (const ir::Result& made : stage.results)
      values.push_back(ir::substitute(made.value, {{row, source}}));
    Stage grouped = dsl::stage_of_values(stage.name + "_grouped", axes, values);
    grouped.axes.insert(grouped.axes.end(), stage.axes.begin() + std::ssize(axes) - 1, stage.axes.end());
    grouped.reducer = stage.reducer;
    grouped.totals = stage.totals;
    grouped.terms = ir::substitute(stage.terms, {{key->index, shared_key}, {row, source}});

    const ir::Expr slot = ir::index_below(
        tiles * tile, first_slot(own) + dsl::results_at(ranks, {own, row})[0] - ir::constant(type, 1.0));
    axes[0] = slot / tile;
    axes[axis + 1] = slot % tile;
    for (size_t n = 0; n < values.size(); ++n) stage.results[n].value = dsl::results_at(grouped, axes)[n];
    for (const ir::PlannedLoop& planned : stage.loops) {
      if (ir::is_reduction(planned)) edit.dissolve({.name = stage.name, .loops = {planned}}, "was grouped");
    }
    edit.stage(index) = dsl::without_reduction(stage);
    for (const Stage& added : {ranks, ends, keys, sources, grouped})
      result = edit.insert_stage(added, index++);
    edit.step().numbers = {tile};
  });
  return *result;
}

}  // namespace lanewise
