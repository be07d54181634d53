#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/lower/passes.h"
#include "ir/masks.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// An operand select(mask, tile[.., k, ..], 0), and the dimension that k walks from end to end.
struct MaskedOperand {
  Expr value, k;
  size_t dimension = 0;
};

Stmts readers_of(const Stmt& s, const Buffer& tile) {
  Stmts readers;
  for_each_stmt(s, [&](const Stmt& inner) {
    if (any_reads(operands_of(inner), tile)) readers.push_back(inner);
  });
  return readers;
}

std::optional<MaskedOperand> masked_operand(const Mma& mma, const Buffer& tile) {
  ExprSet values;
  for (const Expr& operand : operands_of(make(mma))) {
    if (any_reads({&operand, 1}, tile)) values.insert(operand);
  }
  const Expr& value = *values.begin();
  if (values.size() > 1 || value->op != Op::Select || value->args[2] != zero(value->type) ||
      value->args[1]->buffer != tile || uses_any(value->args[0], Exprs{mma.m, mma.n}))
    return std::nullopt;
  const std::span<const Expr> indices = value->args[1]->indices();
  const size_t dimension = std::ranges::find(indices, mma.k) - indices.begin();
  const bool walks_it =
      dimension < indices.size() && tile->shape[dimension] == mma.k->var->extent &&
      std::ranges::count_if(indices, [&](const Expr& index) { return uses(index, mma.k); }) == 1;
  return walks_it ? std::optional(MaskedOperand{value, mma.k, dimension}) : std::nullopt;
}

Stmt clear(const Buffer& tile, const MaskedOperand& operand) {
  const Expr& mask = operand.value->args[0];
  Exprs coordinates;
  for (const Expr& extent : tile->shape) coordinates.push_back(loop_variable("c", extent));
  const Store element = {tile, coordinates, zero({tile->dtype}),
                         !substitute(mask, {{operand.k, coordinates[operand.dimension]}})};
  const Varies varies = [&](const Expr& e) { return e == operand.k; };
  // Other threads fill the tile and read it.
  return branch(!holds_throughout(mask, varies),
                block({make(Barrier{}), make(Copy{coordinates, element}), make(Barrier{})}));
}

/// `rest` follows the Produce of `tile`. Only its last reader may change it.
Stmt clear_before_reader(const Stmt& rest, const Buffer& tile, const Nest& nest) {
  if (tile->space != shared || tile->slides) return rest;
  Stmts code = statements(rest);
  const auto reader =
      std::find_if(code.rbegin(), code.rend(), [&](const Stmt& s) { return !readers_of(s, tile).empty(); });
  const Stmts last = reader == code.rend() ? Stmts{} : readers_of(*reader, tile);
  const Mma* mma = last.size() == 1 ? as<Mma>(last[0]) : nullptr;
  if (mma == nullptr) return rest;
  const std::optional<MaskedOperand> operand = masked_operand(*mma, tile);
  if (!operand || !is_uniform_in_block(operand->value->args[0], nest)) return rest;
  bool changes_inside = false;
  for_each_stmt(rest, [&](const Stmt& s) {
    const auto* loop = as<For>(s);
    changes_inside |=
        loop != nullptr && loop->kind != LoopKind::bound && uses(operand->value->args[0], loop->var);
  });
  if (changes_inside) return rest;
  *reader = block({clear(tile, *operand), substitute(*reader, {{operand->value, operand->value->args[1]}})});
  return block(code);
}

}  // namespace

Stmt clear_masked_rows(const Stmt& body, const Nest& nest) {
  if (!contains<Mma>(body)) return body;
  return rewrite_stmts(body, [&](const Stmt& s) {
    Stmts code = statements(s);
    for (auto n = std::ssize(code) - 1; n-- > 0;) {
      const auto* produce = as<Produce>(code[n]);
      if (produce == nullptr) continue;
      const Stmt rest =
          clear_before_reader(block({code.begin() + n + 1, code.end()}), produce->buffers[0], nest);
      code.resize(n + 1);
      std::ranges::copy(statements(rest), std::back_inserter(code));
    }
    return block(code);
  });
}

}  // namespace lanewise::codegen
