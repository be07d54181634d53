// The terms of all rows, laid end to end, are cut into parts of one length. A part that lies inside one row
// is reduced by a stage of its own, and a segmented scan totals each row's parts. A row is then left with
// less than two parts' worth of terms, however long it was.
#include <fmt/format.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/search.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

using ir::Exprs;
using ir::Op;
using ir::Refusal;
using ir::Stage;

void check_can_be_balanced(const Stage& stage, const Loop& loop, int64_t parts) {
  constexpr int64_t most_parts = int64_t{1} << 24;
  if (parts < 1 || parts > most_parts)
    throw Refusal(fmt::format("there can be 1 to {} parts, not {}", most_parts, parts));
  if (stage.touched || stage.attachment || !stage.companions.empty() || ir::ordered_axis(stage) ||
      stage.axes.size() != ir::rank_of(stage) + 1 || stage.axes.back().loop != loop.id) {
    throw Refusal(
        fmt::format("{} must be the only axis of a plain reduction that no step has changed", loop.name));
  }
  const ir::Expr& extent = stage.axes.back().extent;
  if (!extent->reads_memory || ir::has_reduction(extent)) {
    throw Refusal(fmt::format("the extent of {} must be read from a tensor, but is {}; use rfactor",
                              loop.name, ir::brief(extent)));
  }
  dsl::check_is_silent(stage);
}

/// Where stages that need only `extent` go: before every iterate whose steps cannot change that.
size_t position_for(const ir::Expr& extent, const ir::Plan& plan, size_t reader) {
  for (const ir::Repetition& repetition : plan.repetitions) {
    const auto [first, end] = ir::stages_of(plan, repetition);
    if (reader < first || reader >= end || ir::uses(extent, repetition.step)) continue;
    size_t start = first;
    for (const ir::Buffer& state : repetition.states)
      start = std::min<size_t>(start, ir::producer_of(plan, state) - plan.stages.data());
    const auto is_ready = [&](const ir::Expr& read) {
      const Stage* producer = ir::producer_of(plan, read->buffer);
      return producer == nullptr || producer < &plan.stages[start];
    };
    if (std::ranges::all_of(ir::loads_in(extent), is_ready)) return start;
  }
  return reader;
}

ir::Expr wide(const ir::Expr& e) { return ir::cast(i64, e); }

class Balancing {
 public:
  Balancing(const Stage& stage, int64_t parts) : stage_(stage), part_(ir::loop_variable("part", parts)) {
    for (const ir::Expr& axis : ir::spatial_variables(stage)) {
      (ir::uses(term_.extent, axis) ? rows_ : columns_).push_back(axis);
      if (ir::uses(term_.extent, axis)) row_shape_.push_back(axis->var->extent);
    }
    row_count_ = ir::product(row_shape_);
    ends = add_up_lengths();
    constexpr int64_t shortest_part_bits = 6;
    const ir::Expr each = ir::maximum(end_of(row_count_ - 1) - wide(1), wide(0)) / wide(parts);
    part_bits_ = ir::maximum(wide(64) - wide(ir::unary(Op::Clz, each)), wide(shortest_part_bits));
    owners = find_owners();
    partial = reduce_parts();
    runs = total_runs();
  }

  Stage ends, owners, partial, runs;

  /// The stage, passing over the terms of its whole parts.
  [[nodiscard]] Stage rest() const {
    const ir::Expr end = end_of(ir::Layout::dense(row_shape_).offset_of(rows_)), start = end - length_;
    const ir::Expr first = parts_in(start + terms_in(wide(1)) - wide(1)), past = parts_in(end);
    const ir::Expr skipped = as_term(terms_in(past - first)), head = as_term(terms_in(first) - start);
    Stage rest = stage_;
    rest.axes.back().extent = term_.extent - skipped;
    rest.terms = ir::substitute(stage_.terms,
                                {{term_.var, term_.var + ir::select(ir::le(head, term_.var), skipped, 0)}});
    Exprs earlier = dsl::results_at(runs, place_at(within(past - wide(1), part_->range.high)));
    for (size_t n = 0; n < earlier.size(); ++n)
      earlier[n] = ir::select(ir::lt(first, past), earlier[n], stage_.reducer->identity[n]);
    const ir::Substitution totals = ir::zip(stage_.totals, stage_.reducer->combine(stage_.totals, earlier));
    for (ir::Result& result : rest.results) result.value = ir::substitute(result.value, totals);
    return rest;
  }

 private:
  [[nodiscard]] ir::Expr end_of(const ir::Expr& row) const { return dsl::results_at(ends, {row})[0]; }
  [[nodiscard]] ir::Expr terms_in(const ir::Expr& parts) const {
    return ir::binary(Op::Shl, parts, part_bits_);
  }
  [[nodiscard]] ir::Expr parts_in(const ir::Expr& terms) const {
    return ir::binary(Op::Shr, terms, part_bits_);
  }

  /// An i64 as an index from 0 to `most`, which is narrow where it can be.
  static ir::Expr within(const ir::Expr& data, const ir::Expr& most) {
    const ir::Expr clamped = ir::minimum(ir::maximum(data, wide(0)), wide(most));
    if (most->range.high > ir::highest(i32).integer) return ir::cast(DType::index, clamped);
    // The detour hides the wide operands from the arithmetic on indices.
    const ir::Expr narrow = ir::bitcast(i32, ir::cast(u32, clamped));
    return ir::minimum(ir::maximum(ir::cast(DType::index, narrow), 0), most);
  }
  [[nodiscard]] ir::Expr as_term(const ir::Expr& data) const { return within(data, term_.var->var->extent); }

  [[nodiscard]] Exprs place_at(const ir::Expr& part) const {
    Exprs place = columns_;
    place.insert(place.begin(), part);
    return place;
  }

  [[nodiscard]] ir::Substitution at_row(const ir::Expr& row) const {
    return ir::zip(rows_, ir::unravelled(row, row_shape_));
  }

  [[nodiscard]] Stage add_up_lengths() const {
    const ir::Expr row = ir::loop_variable("row", row_count_);
    return dsl::running_sum(stage_.name + "_ends", {row}, ir::substitute(length_, at_row(row)), i64);
  }

  /// For each part: the row that it lies in, or -1, and its first term there.
  [[nodiscard]] Stage find_owners() const {
    const ir::Expr start = terms_in(wide(part_));
    const ir::Expr row =
        ir::partition_point(std::min(row_count_->range.high, ir::limits::extent), [&](const ir::Expr& other) {
          return ir::select(ir::lt(other, row_count_), ir::le(end_of(other), start), ir::boolean(false));
        });
    const ir::Expr is_whole = ir::lt(row, row_count_) && ir::le(terms_in(wide(part_ + 1)), end_of(row));
    return dsl::stage_of_values(stage_.name + "_owners", {part_},
                                {ir::select(is_whole, wide(row), wide(-1)),
                                 start - ir::select(ir::lt(0, row), end_of(row - 1), wide(0))});
  }

  [[nodiscard]] Stage reduce_parts() const {
    Stage made = dsl::stage_of_values(stage_.name + "_partial", place_at(part_), stage_.totals);
    const Exprs owner = dsl::results_at(owners, {part_});
    const ir::Expr term = ir::loop_variable(term_.var->var->name, term_.var->var->extent);
    made.axes.push_back({term, as_term(ir::select(ir::le(wide(0), owner[0]), terms_in(wide(1)), wide(0))),
                         ir::AxisKind::reduction});
    ir::Substitution point = at_row(within(owner[0], ir::maximum(row_count_ - 1, 0)));
    point[term_.var] = as_term(owner[1]) + term;
    made.reducer = stage_.reducer;
    made.terms = ir::substitute(stage_.terms, point);
    made.totals = stage_.totals;
    return made;
  }

  [[nodiscard]] Stage total_runs() const {
    Stage made = dsl::stage_of_values(stage_.name + "_runs", place_at(part_), stage_.totals);
    made.axes[0].kind = ir::AxisKind::ordered;
    ir::Scan& scan = made.scan.emplace(ir::Scan{ir::segmented_reducer(*stage_.reducer),
                                                dsl::results_at(partial, place_at(part_)), stage_.totals});
    scan.terms.insert(scan.terms.begin(), ir::ne(dsl::results_at(owners, {part_})[0],
                                                 dsl::results_at(owners, {ir::maximum(part_ - 1, 0)})[0]));
    scan.totals.insert(scan.totals.begin(), ir::variable("starts", {bool_}));
    return made;
  }

  const Stage& stage_;
  const ir::Axis& term_ = stage_.axes.back();
  ir::Expr length_ = wide(ir::maximum(term_.extent, 0));
  ir::Expr part_, part_bits_;  // a part has 2 ^ part_bits_ terms
  Exprs rows_, columns_;       // the axes that the extent depends on, and the others
  Exprs row_shape_;
  ir::Expr row_count_;
};

}  // namespace

Tensor Schedule::balance(const Loop& loop, int64_t parts) {
  std::optional<Tensor> result;
  dsl::Edit::apply(state_, "balance", {}, {loop}, [&](dsl::Edit& edit) {
    const size_t index = dsl::find_loop(edit.state(), loop).stage;
    const Stage stage = edit.stages()[index];
    check_can_be_balanced(stage, loop, parts);
    const Balancing balancing(stage, parts);
    edit.stage(index) = balancing.rest();
    const size_t ahead = position_for(stage.axes.back().extent, edit.plan(), index);
    edit.insert_stage(balancing.ends, ahead);
    edit.insert_stage(balancing.owners, ahead + 1);
    result = edit.insert_stage(balancing.partial, index + 2);
    edit.insert_stage(balancing.runs, index + 3);
    edit.step().numbers = {parts};
  });
  return *result;
}

}  // namespace lanewise
