#include <algorithm>

#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Three copies of such a body, at up to four instructions a statement, stay inside the instruction cache.
constexpr size_t most_statements = 512;

/// How far a ring of two loads ahead.
constexpr int64_t lookahead = 2;

Stmt split_off_tail(const Stmt& s, int trips_at_a_time) {
  const auto* loop = as<For>(s);
  const std::optional<int64_t> trips = loop ? as_integer(loop->extent) : std::nullopt;
  if (!trips || *trips < lookahead + 2 * trips_at_a_time) return s;
  const Stmts body = statements(loop->body);
  const auto is_fence = [](const Stmt& inner) { return as<ScheduleFence>(inner) != nullptr; };
  const auto is_loop = [](const Stmt& inner) { return as<For>(inner) != nullptr; };
  // Around matrix instructions, most statements only name registers.
  if (body.size() > most_statements * (contains<MatrixMultiply>(loop->body) ? 4 : 1) ||
      std::ranges::none_of(body, is_fence) || std::ranges::any_of(body, is_loop))
    return s;
  // With edges to guard, the copies keep enough more values alive to cost a wave.
  bool alternates = false, has_edges = false;
  const Expr slot = loop->var % 2;
  for_each_node(loop->body, [&](const Expr& e) {
    alternates |= e == slot;
    has_edges |= e->op == Op::Load && !is_true(e->predicate());
  });
  if (!alternates || has_edges) return s;

  const auto trip = [&](const Expr& number) {
    return with_fresh_names(substitute(loop->body, {{loop->var, number}}));
  };
  const int64_t rounds = (*trips - lookahead) / trips_at_a_time, done = rounds * trips_at_a_time;
  const Expr round = loop_variable(loop->var->var->name, rounds),
             rest = loop_variable(loop->var->var->name, *trips - done);
  Stmts steady;
  for (int64_t n = 0; n < trips_at_a_time; ++n) steady.push_back(trip(round * trips_at_a_time + n));
  const For unrolled = {
      .var = round, .extent = rounds, .body = block(steady), .trips_in_body = trips_at_a_time};
  return block({make(unrolled), make(For{rest, *trips - done, trip(rest + done)})});
}

}  // namespace

Stmt unroll_rings(const Stmt& body, const Machine& machine) {
  const int trips_at_a_time = machine.costs.steady_ring_trips;
  if (trips_at_a_time == 0) return body;
  return rewrite_stmts(body, [&](const Stmt& s) { return split_off_tail(s, trips_at_a_time); });
}

}  // namespace lanewise::codegen
