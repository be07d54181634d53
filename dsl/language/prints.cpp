#include "dsl/language/prints.h"

#include <algorithm>

#include "dsl/language/size_checks.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

bool is_print(const Expr& e) { return e->op == Op::Print; }

Expr value_only(const Expr& e) { return is_print(e) ? e->args[0] : e; }

class PrintGuard {
 public:
  explicit PrintGuard(const Expr& root) {
    const auto prints = [this](const Expr& e) { return printing_.contains(e); };
    ir::for_each_node(root, [&](const Expr& e) {
      if (is_print(e) || std::ranges::any_of(e->args, prints)) printing_.insert(e);
    });
  }

  /// The operands of a reduction are guarded apart from the rest, since conditions in them may use its axes.
  Exprs guard(const Exprs& roots, const Expr& condition) {
    Exprs order;
    ir::ExprSet seen;
    for (const Expr& root : roots) list_operands_first(root, seen, order);
    const ir::Substitution used = where_used(order, roots, condition);
    ir::Substitution guarded;
    const auto all_guarded = [&](Exprs list) {
      for (Expr& e : list) e = guarded.contains(e) ? guarded.at(e) : e;
      return list;
    };
    for (const Expr& e : order) {
      Exprs args = all_guarded(e->args);
      if (is_print(e)) args[1] = args[1] && used.at(e);
      guarded[e] = e->op == Op::Reduce ? guard_reduction(e, used.at(e)) : ir::with_args(e, std::move(args));
    }
    return all_guarded(roots);
  }

 private:
  void list_operands_first(const Expr& e, ir::ExprSet& seen, Exprs& order) const {
    if (!printing_.contains(e) || !seen.insert(e).second) return;
    if (e->op != Op::Reduce) {
      for (const Expr& arg : e->args) list_operands_first(arg, seen, order);
    }
    order.push_back(e);
  }

  /// A node that several paths lead to prints once, where any of them is taken.
  ir::Substitution where_used(const Exprs& order, const Exprs& roots, const Expr& condition) {
    ir::Substitution used;
    const auto use = [&](const Expr& e, const Expr& where) {
      if (!printing_.contains(e)) return;
      Expr& so_far = used.try_emplace(e, ir::boolean(false)).first->second;
      so_far = checked(so_far || where).node();
    };
    for (const Expr& root : roots) use(root, condition);
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      const Exprs& args = (*node)->args;
      const Expr& where = used.at(*node);
      if ((*node)->op == Op::Select) {
        const Expr taken = silence_(args[0]);
        use(args[0], where);
        use(args[1], where && taken);
        use(args[2], where && !taken);
      } else if ((*node)->op != Op::Reduce) {
        for (const Expr& arg : args) use(arg, where);
      }
    }
    return used;
  }

  Expr guard_reduction(const Expr& reduction, const Expr& condition) {
    Expr& result = reductions_[reduction][condition];
    if (!result.defined()) result = ir::with_args(reduction, guard(reduction->args, condition));
    return result;
  }

  ir::ExprSet printing_;  // the prints, and all that is made of them
  ir::Rewriter silence_{value_only};
  std::unordered_map<Expr, ir::Substitution> reductions_;  // under each condition
};

}  // namespace

bool has_prints(const Expr& e) { return ir::has_node(e, is_print); }

Expr without_prints(const Expr& e) { return ir::Rewriter(value_only)(e); }

Expr guard_prints(const Expr& e, const Expr& condition) {
  return PrintGuard(e).guard({e}, without_prints(condition))[0];
}

}  // namespace lanewise::dsl
