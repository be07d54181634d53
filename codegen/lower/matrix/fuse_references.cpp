#include "codegen/lower/matrix/fuse_references.h"

#include <algorithm>
#include <span>

#include "ir/approximate.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Up to here, rounding r * c changes the weights by less than 2^-16 of themselves, and by no more than
/// rounding the scores does.
constexpr double largest_fused = 256;

/// Whether `earlier` makes `scores` from a product, and reduces them into each row's `reference`. A thread
/// then holds the references of just the scores that it holds.
bool makes_scores_and_references(const Stmt& earlier, const Buffer& scores, const Expr& reference) {
  bool is_made = false;
  std::vector<Buffer> totals;
  for_each_stmt(earlier, [&](const Stmt& s) {
    is_made |= as<Produce>(s) != nullptr && as<Produce>(s)->buffers[0] == scores;
    const auto* loop = as<TileLoop>(s);
    if (loop != nullptr && !loop->reduced.empty() && std::ranges::count(buffers_in(s), scores) > 0)
      totals.push_back(written_by(loop->body));
  });
  return is_made && contains<Mma>(earlier) && std::ranges::all_of(loads_in(reference), [&](const Expr& read) {
           return std::ranges::count(totals, read->buffer) > 0;
         });
}

/// A loop `weights[i, j] = exp2((scores[i, j] - r[i]) * c)`, as the last reader of scores that its own
/// Block has made from a product.
Stmt fused(const TileLoop& loop, std::span<const Stmt> earlier, std::span<const Stmt> later) {
  const auto* store = as<Store>(loop.body);
  if (store == nullptr || !is_distributed(store->buffer) || loop.parallel.empty() || !loop.reduced.empty() ||
      store->value->op != Op::Exp2 || !is_approximate(store->value) || store->value->args[0]->op != Op::Mul)
    return nullptr;
  const Expr &difference = store->value->args[0]->args[0], &rate = store->value->args[0]->args[1];
  if (difference->op != Op::Sub || rate->op != Op::Const) return nullptr;
  const Expr &score = difference->args[0], &reference = difference->args[1];
  if (!is_distributed(score->buffer) || !std::ranges::equal(score->indices(), loop.parallel) ||
      uses(reference, loop.parallel.back()) ||
      std::ranges::count(buffers_in(block({later.begin(), later.end()})), score->buffer) > 0 ||
      !makes_scores_and_references(block({earlier.begin(), earlier.end()}), score->buffer, reference))
    return nullptr;
  const Expr is_large = lt(constant(f32, largest_fused), unary(Op::Abs, reference * rate));
  const Expr any = registers_like({is_large}, store->buffer->tensor + "_is_large")[0];
  const auto over = [&](const Stmt& body) { return make(TileLoop{loop.parallel, {}, body, loop.scope}); };
  const Exprs rows(loop.parallel.begin(), loop.parallel.end() - 1);
  Store weights = *store;
  weights.value =
      approximate_exp2(fma(score, rate, select(is_large, zero({f32}), unary(Op::Neg, reference * rate))));
  return block({assign({any}, {boolean(false)}),
                make(TileLoop{rows, {}, assign({any}, {any || is_large}), loop.scope}),
                branch(any, over(assign({score}, {difference}, is_large))), over(make(weights))});
}

}  // namespace

Stmt fuse_references(const Stmt& body) {
  return rewrite_stmts(body, [](const Stmt& s) {
    if (as<Block>(s) == nullptr) return s;
    Stmts code = statements(s);
    for (auto step = code.begin(); step != code.end(); ++step) {
      const auto* loop = as<TileLoop>(*step);
      if (loop == nullptr) continue;
      if (const Stmt shorter = fused(*loop, {code.begin(), step}, {step + 1, code.end()})) *step = shorter;
    }
    return block(code);
  });
}

}  // namespace lanewise::codegen
