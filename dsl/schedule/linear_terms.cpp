#include "dsl/schedule/linear_terms.h"

#include <algorithm>

namespace lanewise::dsl {
namespace {

using ir::Expr;
using ir::Op;

class Walk {
 public:
  explicit Walk(const LinearTerms& rules) : rules_(rules) {}

  Expr operator()(const Expr& e, const Expr& reached, bool has_narrow_range) {
    if (!is_float(e->dtype()) || --visits_left_ < 0) return {};
    if (Expr replaced = rules_.replace(e, reached, has_narrow_range); replaced.defined()) return replaced;
    ir::Exprs args = e->args;
    std::vector<size_t> sought;
    for (size_t n = 0; n < args.size(); ++n) {
      if (rules_.is_sought(args[n])) sought.push_back(n);
    }
    if (e->op == Op::Mul && sought.size() == 2 && !rules_.may_branch) sought.pop_back();
    if (!is_linear_in(e, sought)) return {};
    for (const size_t n : sought) {
      const Expr taken = e->op != Op::Select ? reached : reached && (n == 1 ? e->args[0] : !e->args[0]);
      args[n] = (*this)(args[n], taken, has_narrow_range || e->dtype() == f16 || is_float8(e->dtype()));
      if (!args[n].defined()) return {};
    }
    return ir::with_args(e, std::move(args));
  }

 private:
  [[nodiscard]] bool is_linear_in(const Expr& e, const std::vector<size_t>& sought) const {
    const bool is_one = sought.size() == 1, are_two = sought.size() == 2 && rules_.may_branch;
    switch (e->op) {
      case Op::Cast:
      case Op::Neg:
      case Op::Mul:
        return is_one;
      case Op::Div:
        return is_one && sought[0] == 0;
      case Op::Add:
      case Op::Sub:
        return are_two;
      case Op::Select:
        return (is_one || are_two) && sought[0] > 0 &&
               (are_two || e->args[3 - sought[0]] == ir::zero(e->type));
      default:
        return false;
    }
  }

  const LinearTerms& rules_;
  int visits_left_ = 256;  // the term is walked as a tree
};

}  // namespace

Expr LinearTerms::operator()(const Expr& term) const { return Walk(*this)(term, ir::boolean(true), false); }

}  // namespace lanewise::dsl
