#include "codegen/analysis/bound_loops.h"

#include <algorithm>

#include "ir/masks.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

std::array<Expr, 3> block_loop_extents(const Nest& nest) {
  std::array<Expr, 3> extents = {1, 1, 1};
  for (const BoundLoop& loop : nest.bound) {
    if (is_block_axis(loop.axis)) extents[dimension_of(loop.axis)] = loop.var->var->extent;
  }
  return extents;
}

bool is_uniform_in_block(const Expr& e, const Nest& nest) {
  const auto is_thread = [&](const Expr& var) {
    return std::ranges::count(nest.thread_ids, var) > 0 ||
           std::ranges::any_of(nest.bound, [&](const BoundLoop& loop) {
             return loop.var == var && !is_block_axis(loop.axis);
           });
  };
  return !has_node(e, [&](const Expr& part) {
    return part->op == Op::Load ? part->buffer->space != Space::global
                                : part->op == Op::Var && is_thread(part);
  });
}

Expr holds_in_whole_block(const Expr& mask, const Exprs& coordinates, const Nest& nest) {
  return holds_throughout(mask, [&](const Expr& e) {
    return std::ranges::count(coordinates, e) > 0 || !is_uniform_in_block(e, nest);
  });
}

Stmt unbind(const Stmt& body, const Substitution& positions) {
  const Stmt without_loops = rewrite_stmts(body, [&](const Stmt& s) {
    const auto* loop = as<For>(s);
    return loop != nullptr && positions.contains(loop->var) ? loop->body : s;
  });
  return substitute(without_loops, positions);
}

}  // namespace lanewise::codegen
