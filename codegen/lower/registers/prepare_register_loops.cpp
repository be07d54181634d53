#include <fmt/format.h>

#include <algorithm>

#include "codegen/analysis/queries.h"
#include "codegen/lower/passes.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

void check_register_tiles(const Stmt& body) {
  for (const Buffer& tile : buffers_in(body)) {
    if (tile->space != local || tile->layout.size->range.high <= limits::register_tile) continue;
    throw BuildError(
        fmt::format("each thread would keep {} of shape {} in registers, past the limit of {} elements; "
                    "attach it further in, or bind more loops to threads",
                    tile->name, to_string(tile->shape), limits::register_tile));
  }
}

/// One branch around a tile of updates costs less than a select in each.
Stmt lift_mask(const For& loop) {
  constexpr int64_t fewest_updates = 8;
  Exprs inner_vars = {loop.var};
  int64_t updates = std::min(loop.var->range.high + 1, fewest_updates);
  Stmt innermost = loop.body;
  while (const auto* inner = as<For>(innermost)) {
    if (inner->kind == LoopKind::serial) return make(loop);
    inner_vars.push_back(inner->var);
    updates = std::min(updates * (inner->var->range.high + 1), fewest_updates);
    innermost = inner->body;
  }
  const auto* store = as<Store>(innermost);
  const auto is_global = [](const Expr& read) { return read->buffer->space == Space::global; };
  if (store == nullptr || store->buffer->space != local || updates < fewest_updates ||
      std::ranges::any_of(loads_in(innermost), is_global)) {
    return make(loop);
  }
  Expr lifted = boolean(true);
  Store rest = *store;
  rest.predicate = lifted;
  for (const Expr& condition : conjuncts(store->predicate)) {
    Expr& side = condition->reads_memory || uses_any(condition, inner_vars) ? rest.predicate : lifted;
    side = side && condition;
  }
  return branch(lifted,
                rewrite_stmts(make(loop), [&](const Stmt& s) { return s == innermost ? make(rest) : s; }));
}

/// An unrolled loop takes the most trips that `loop` can have, and skips those past its extent.
For as_unrolled(For loop) {
  loop.kind = LoopKind::unrolled;
  if (loop.extent->op == Op::Const) return loop;
  // The loop's own variable is known to stay below its extent, so a guard on it would fold away.
  const Expr most_trips = loop.var->range.high + 1, trip = loop_variable(loop.var->var->name, most_trips);
  loop.body = branch(lt(trip, loop.extent), substitute(loop.body, {{loop.var, trip}}));
  loop.var = trip;
  loop.extent = most_trips;
  return loop;
}

}  // namespace

Stmt prepare_register_loops(const Stmt& body) {
  check_register_tiles(body);
  const ExprSet indices = register_indices(body);
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* loop = as<For>(s);
    if (loop == nullptr) return s;
    if (loop->kind != LoopKind::serial) return lift_mask(*loop);
    return indices.contains(loop->var) || loop->extent == Expr(1) ? lift_mask(as_unrolled(*loop)) : s;
  });
}

}  // namespace lanewise::codegen
