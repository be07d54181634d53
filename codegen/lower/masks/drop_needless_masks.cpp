#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/masks.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// The tests of a TileLoop that whole tiles may pass, and when they do.
struct Tests {
  Substitution passed;  // from each to its outcome
  Expr condition = boolean(true);
  bool has_other_tests = false;  // in the same mask, so that every tile must select anyway

  void add(const Expr& test, bool outcome, const Exprs& coordinates, const Nest& nest) {
    for (const Expr& part : outcome ? conjuncts(test) : Exprs{test}) {
      if (!uses_any(part, coordinates)) continue;
      const Expr holds = holds_in_whole_block(outcome ? part : !part, coordinates, nest);
      has_other_tests |= is_false(holds) && test->op == Op::And;
      if (is_false(holds)) continue;
      passed[part] = boolean(outcome);
      condition = condition && holds;
    }
  }

  /// Returns whether the statement has any. A select is a mask if one of its sides is a constant.
  bool add(const Stmt& s, const Nest& nest) {
    const auto* loop = as<TileLoop>(s);
    if (loop == nullptr || contains<For>(s)) return false;
    const Exprs coordinates = coordinates_of(*loop);
    for (const Stmt& inner : statements(loop->body)) {
      const auto* store = as<Store>(inner);
      if (store == nullptr || !is_distributed(store->buffer)) continue;
      add(store->predicate, true, coordinates, nest);
      for_each_node(store->value, [&](const Expr& e) {
        if (e->op != Op::Select || is_index(e) ||
            (e->args[1]->op != Op::Const && e->args[2]->op != Op::Const))
          return;
        add(e->args[0], e->args[2]->op == Op::Const, coordinates, nest);
      });
    }
    bool has_test = false;
    for_each_node(s, [&](const Expr& e) { has_test |= passed.contains(e); });
    return has_test;
  }
};

/// Where every tile must select anyway, one version does that, and only some tiles then select again.
Stmt with_tests_afterwards(const Stmt& s, const Tests& tests) {
  const auto* loop = as<TileLoop>(s);
  const Store* store = loop != nullptr && loop->reduced.empty() ? as<Store>(loop->body) : nullptr;
  if (store == nullptr || !is_distributed(store->buffer) || store->value->op != Op::Select ||
      store->value->args[2]->op != Op::Const)
    return s;
  Exprs always, sometimes;
  for (const Expr& part : conjuncts(store->value->args[0]))
    (tests.passed.contains(part) && is_true(tests.passed.at(part)) ? sometimes : always).push_back(part);
  const auto selecting = [&](const Exprs& conditions, const Expr& value) {
    const Store changed = {store->buffer, store->indices,
                           select(all_of(conditions), value, store->value->args[2]), store->predicate};
    return make(TileLoop{loop->parallel, {}, make(changed), loop->scope});
  };
  if (sometimes.empty()) return s;
  return block({selecting(always, store->value->args[1]),
                branch(!tests.condition, selecting(sometimes, load(store->buffer, store->indices)))});
}

bool only_names_tiles(const Stmt& s) { return as<Produce>(s) != nullptr && is_empty(as<Produce>(s)->body); }

}  // namespace

Stmt drop_needless_masks(const Stmt& body, const Nest& nest) {
  if (!contains<TileLoop>(body)) return body;
  const auto in_versions = [&](const Stmt& list) {
    const Stmts given = statements(list);
    Stmts code;
    for (size_t first = 0, end = 0; first < given.size(); first = end) {
      Tests tests;
      end = first + 1;
      const bool is_masked = tests.add(given[first], nest);
      for (size_t n = end;
           is_masked && n < given.size() && (as<TileLoop>(given[n]) != nullptr || only_names_tiles(given[n]));
           ++n) {
        if (tests.add(given[n], nest)) end = n + 1;
      }
      const auto part = std::span(given).subspan(first, end - first);
      const Stmt run = block({part.begin(), part.end()});
      if (tests.has_other_tests) {
        for (const Stmt& s : part) code.push_back(with_tests_afterwards(s, tests));
      } else {
        code.push_back(is_masked ? branch(tests.condition, substitute(run, tests.passed), run) : run);
      }
    }
    return block(code);
  };
  return map_statement_lists(body, in_versions);
}

}  // namespace lanewise::codegen
