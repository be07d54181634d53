#include "ir/nest/serial.h"

#include <fmt/format.h>

#include "ir/bounds.h"
#include "ir/fused_product.h"
#include "ir/plan/queries.h"
#include "ir/reducer_structure.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

class Extractor {
 public:
  Extractor(Expr is_real, int64_t& loop_count) : is_real_(std::move(is_real)), loop_count_(loop_count) {}

  Stmt run(Exprs& values) {
    for (Expr& value : values) value = (*this)(value);
    return block(statements_);
  }

  Expr operator()(const Expr& e) {
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Expr result = e->op == Op::Reduce ? reduce_serially(e) : rebuild(e);
    return done_[e] = std::move(result);
  }

 private:
  Expr rebuild(const Expr& e) {
    Exprs args = e->args;
    for (Expr& arg : args) arg = (*this)(arg);
    if (e->op != Op::Print) return with_args(e, std::move(args));
    Print message = {e->text, {args.begin() + 2, args.end()}};
    message.values.push_back(args[0]);
    statements_.push_back(branch(args[1] && is_real_, make(std::move(message))));
    return args[0];
  }

  Expr reduce_serially(const Expr& e) {
    Reduction reduction = reduction_of(e);
    Exprs& totals = totals_[reduce(reduction, 0)];
    if (totals.empty()) {
      // The outermost extent is worked out in this scope, so it can use the totals that are known here.
      reduction.extents[0] = (*this)(reduction.extents[0]);
      totals = registers_like(reduction.values, reduction.reducer->name);
      statements_.push_back(assign(totals, reduction.reducer->identity));
      statements_.push_back(loops(reduction, totals, 0));
    }
    return totals[e->value.integer];
  }

  [[nodiscard]] Stmt loops(Reduction reduction, const Exprs& totals, size_t axis) const {
    if (axis == reduction.axes.size()) {
      const Stmt before = Extractor(is_real_, loop_count_).run(reduction.values);
      return block({before, accumulate(*reduction.reducer, totals, reduction.values, boolean(true))});
    }
    Exprs extent = {reduction.extents[axis]};
    if (++loop_count_ > limits::unrolled_statements) {
      throw Refusal(fmt::format(
          "nested reductions would need more than {} loops; give the inner ones computes of their own",
          limits::unrolled_statements));
    }
    const Stmt before = Extractor(is_real_, loop_count_).run(extent);
    const Expr var = loop_variable(reduction.axes[axis]->var->name, extent_limit(extent[0]));
    const Substitution renamed = {{reduction.axes[axis], var}};
    reduction.values = substitute(reduction.values, renamed);
    reduction.extents = substitute(reduction.extents, renamed);
    return block({before, make(For{var, extent[0], loops(reduction, totals, axis + 1)})});
  }

  Expr is_real_;
  int64_t& loop_count_;  // a reduction is written out again inside each one that shares it
  Stmts statements_;
  Substitution done_;
  std::unordered_map<Expr, Exprs> totals_;
};

}  // namespace

Stmt extract_statements(Exprs& values, const Expr& is_real) {
  int64_t loop_count = 0;
  return Extractor(is_real, loop_count).run(values);
}

Stmt accumulate(const Reducer& reducer, const Exprs& totals, const Exprs& terms, const Expr& predicate) {
  Exprs next = reducer.combine(totals, terms);
  bool independent = true;
  for (size_t n = 0; n < next.size(); ++n) {
    if (sums_element(reducer, n)) next[n] = add_term(totals[n], terms[n]);
    independent = independent && !uses_any(reducer.combined[n], std::span(reducer.left).first(n));
  }
  if (independent) return assign(totals, next, predicate);
  const Exprs held = registers_like(next, "next");
  return block({assign(held, next), assign(totals, held, predicate)});
}

Stmt assign(const Exprs& places, const Exprs& values, const Expr& predicate) {
  Stmts stores;
  for (size_t n = 0; n < places.size(); ++n) {
    const Expr& place = places[n];
    if (place->op != Op::Load || is_false(predicate)) continue;  // a place that is never real folds to zero
    const Exprs indices(place->indices().begin(), place->indices().end());
    stores.push_back(make(Store{place->buffer, indices, values[n], place->predicate() && predicate}));
  }
  return block(stores);
}

Exprs registers_like(const Exprs& values, const std::string& name, const Exprs& coordinates,
                     const std::string& tensor, Scope scope) {
  Exprs shape, places;
  for (const Expr& coordinate : coordinates) shape.emplace_back(coordinate->range.high + 1);
  for (const Expr& value : values) {
    const Buffer buffer = make_buffer({.name = name,
                                       .tensor = tensor,
                                       .dtype = value->dtype(),
                                       .shape = shape,
                                       .space = local,
                                       .scope = scope});
    places.push_back(load(buffer, coordinates));
  }
  return places;
}

}  // namespace lanewise::ir
