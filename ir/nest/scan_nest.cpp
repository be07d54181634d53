// Each loop of a scan's tile, from the inside out, works out the total of its trips and what comes before
// each. A point's result is the carry into the tile, then its prefix in each loop, and then its own term.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/nest/scan_loops.h"
#include "ir/nest/serial.h"
#include "ir/printer.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

void check_tile(const ScanLoops& loops) {
  for (const PlannedLoop& loop : loops.code.stage.loops) {
    if (loop.persistent == 0 || !loops.spans_blocks()) continue;
    throw Refusal(
        fmt::format(
            "the blocks of the scan {} wait for each other, so each takes one tile, and none is persistent",
            loops.code.stage.name),
        loop.id);
  }
  for (size_t n = loops.tile; n < loops.end; ++n) {
    const LoopInstance& loop = loops.loop(n);
    const bool is_bound = loop.planned.kind == LoopKind::bound;
    if (is_bound && is_block_axis(loop.planned.axis) && !loops.is_parallel(n)) {
      throw Refusal(
          fmt::format("only the outermost loop of the scan {} can be bound to blocks, and that is {}",
                      loops.code.stage.name, loops.loop(loops.first).planned.name),
          loop.planned.id);
    }
    if (is_bound || loop.var->var->extent->op == Op::Const) continue;
    throw Refusal(
        fmt::format("the scan {} keeps its terms in registers from {} inwards, so {} needs a constant "
                    "extent, not {}; split it, and move its outer part outside",
                    loops.code.stage.name, loops.loop(loops.tile).planned.name, loop.planned.name,
                    to_string(loop.var->var->extent)),
        loop.planned.id);
  }
}

/// In workspace, if one thread has too many sequences under way for its registers.
Exprs make_carry(const ScanLoops& loops) {
  const StageCode& code = loops.code;
  if (loops.spans_blocks() || loops.first == loops.tile) return loops.tuple("carry", loops.tile);
  Exprs carry = loops.registers(loops.reducer.identity, "carry", loops.first, loops.first);
  Interval size = {1, 1};
  for (const Expr& extent : carry[0]->buffer->shape) size = size * extent->range;
  const auto is_shared_out = [&](size_t n) { return is_thread_bound(loops.loop(n).planned); };
  if (size.high <= limits::register_tile || code.stage.attachment ||
      std::ranges::any_of(loops.levels, is_shared_out))
    return carry;
  Exprs shape, place;
  for (const Axis& axis : code.stage.axes) {
    if (axis.kind == AxisKind::ordered) continue;
    shape.push_back(axis.extent);
    place.push_back(code.layout.axes.at(axis.var));
  }
  for (Expr& total : carry) {
    const Buffer buffer = make_buffer({.name = total->buffer->name, .dtype = total->dtype(), .shape = shape});
    code.builder.nest.workspace.push_back(buffer);
    total = load(buffer, place, code.layout.is_sequence && code.layout.is_writer);
  }
  return carry;
}

}  // namespace

ScanLoops::ScanLoops(StageCode& stage_code) : code(stage_code) {
  for (size_t n = end; n-- > first + (spans_blocks() ? 1 : 0);) {
    if (!is_parallel(n) && (spans_blocks() || loop(n).planned.kind != LoopKind::serial)) tile = n;
  }
  for (size_t n = end; n-- > tile;) {
    if (!is_parallel(n)) levels.push_back(n);
  }
}

bool ScanLoops::spans_blocks() const {
  return loop(first).planned.kind == LoopKind::bound && is_block_axis(loop(first).planned.axis);
}

const Expr& ScanLoops::thread_id(size_t n) const {
  return code.builder.nest.thread_ids[dimension_of(loop(n).planned.axis)];
}

Exprs ScanLoops::registers(const Exprs& like, const std::string& name, size_t from, size_t before) const {
  Exprs coordinates;
  Substitution loop_of;
  for (size_t n = from; n < end; ++n) {
    const Expr& var = loop(n).var;
    if (loop(n).planned.kind == LoopKind::bound || var->var->extent == Expr(1) ||
        (!is_parallel(n) && n >= before))
      continue;
    coordinates.push_back(index_variable(var->var->name, {0, var->range.high}, var->var->extent));
    loop_of[coordinates.back()] = var;
  }
  return substitute(registers_like(like, code.stage.name + "_" + name, coordinates, code.stage.name),
                    loop_of);
}

Exprs ScanLoops::tuple(const std::string& name, size_t before) const {
  return registers(reducer.identity, name, tile, before);
}

Stmt ScanLoops::for_each(size_t from, size_t before, const Stmt& body) const {
  StageCode::LoopSet kept;
  for (size_t n = 0; n < end; ++n) kept.push_back(is_parallel(n) || n < before);
  return code.wrap(from, end, body, kept);
}

Exprs ScanLoops::across_threads(size_t level, size_t before, const Exprs& totals, Stmts& statements) const {
  Exprs prefixes = tuple("prefix", before);
  const Expr is_spare = le(loop(level).var->var->extent, thread_id(level));
  statements.push_back(for_each(before, assign(totals, reducer.identity, is_spare)));
  statements.push_back(for_each(
      before, make(AllReduce{code.stage.scan->reducer, totals, {loop(level).planned.axis}, 0, prefixes})));
  return prefixes;
}

Stmt build_scan(StageCode& code, const Finish& finish) {
  const ScanLoops loops(code);
  check_tile(loops);
  const Scan& scan = *code.stage.scan;
  const Reducer& reducer = loops.reducer;
  Exprs values = code.bind(scan.terms);
  const Stmt before = extract_statements(values, code.layout.stores);
  for (size_t n = 0; n < values.size(); ++n)
    values[n] = select(code.layout.is_real, values[n], reducer.identity[n]);
  const Exprs terms = loops.tuple("term", loops.end);
  Stmts sum_up = {loops.for_each(loops.end, block({before, assign(terms, values)}))};

  std::vector<Exprs> parts = {terms};  // of a result, last first
  Exprs totals = terms;
  for (const size_t level : loops.levels) {
    const Exprs inner = std::exchange(totals, loops.tuple("total", level));
    if (is_thread_bound(loops.loop(level).planned)) {
      sum_up.push_back(loops.for_each(level, assign(totals, inner)));
      parts.push_back(loops.across_threads(level, level, totals, sum_up));
      continue;
    }
    parts.push_back(loops.tuple("prefix", level + 1));
    sum_up.push_back(loops.for_each(level, assign(totals, reducer.identity)));
    sum_up.push_back(loops.for_each(
        level + 1, block({assign(parts.back(), totals), accumulate(reducer, totals, inner, boolean(true))})));
  }

  if (loops.levels.empty() && loops.spans_blocks()) {
    // Looking back changes the totals, and the terms are needed after it.
    totals = loops.tuple("total", loops.tile);
    sum_up.push_back(loops.for_each(loops.tile, assign(totals, terms)));
  }

  const bool has_carry = loops.first < loops.tile;
  const Exprs carry = make_carry(loops);
  if (has_carry) parts.push_back(carry);
  Exprs result = parts.back();
  for (const Exprs& part : parts | std::views::reverse | std::views::drop(1))
    result = reducer.combine(result, part);
  const Stmt stores = loops.for_each(loops.end, finish(zip(scan.totals, result)));
  if (!has_carry) return block({block(sum_up), stores});
  if (loops.spans_blocks()) {
    return code.wrap(loops.first, loops.tile, with_look_back(loops, block(sum_up), totals, carry, stores),
                     code.all_loops());
  }
  const Stmt advance = loops.for_each(loops.tile, accumulate(reducer, carry, totals, boolean(true)));
  return block(
      {loops.for_each(loops.first, loops.first, assign(carry, reducer.identity)),
       code.wrap(loops.first, loops.tile, block({block(sum_up), stores, advance}), code.all_loops())});
}

}  // namespace lanewise::ir
