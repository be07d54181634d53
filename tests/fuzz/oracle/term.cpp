#include "tests/fuzz/oracle/term.h"

#include <map>
#include <stdexcept>

#include "dsl/language/fast.h"

namespace lanewise::fuzz {
namespace {

/// A conversion that Lanewise makes by its own rules.
Term promoted(const Term& x, DType type) {
  return x->type == type ? x : Term({.expr = x->expr, .op = Op::Cast, .type = type, .operands = {x}});
}

DType common_type(const Term& a, const Term& b) {
  if (a->type == b->type) return a->type;
  if (a->is_literal != b->is_literal) return (a->is_literal ? b : a)->type;
  if (is_signed(a->type) && is_signed(b->type))
    return size_of(a->type) > size_of(b->type) ? a->type : b->type;
  throw std::logic_error("the fuzzer mixes the types of " + a->expr.str() + " and " + b->expr.str());
}

using Reduce = Expr (*)(const Expr&, const ReduceAxes&);

Term::Node reduction(Reduce function, Op combine, const Term& x, const Axes& axes,
                     const std::optional<Term>& where) {
  ReduceAxes declared;
  Terms operands = {x, where.value_or(1)};
  for (const Axis& axis : axes) {
    declared.push_back(axis.declared);
    operands.insert(operands.end(), {axis.index, axis.extent});
  }
  if (where) declared = declared.where((*where)->expr);
  return {.expr = function(x->expr, declared), .op = Op::Reduce, .operands = operands, .combine = combine};
}

}  // namespace

Term::Term(int64_t literal) : Term({.expr = literal, .value = {.integer = literal}, .is_literal = true}) {}

Term::Term(double literal)
    : Term({.expr = literal, .type = f64, .value = {.real = literal}, .is_literal = true}) {}

Term::Term(Node node) {
  for (const Term& operand : node.operands) node.index_filter |= operand->index_filter;
  node_ = std::make_shared<Node>(std::move(node));
}

Term size(const std::string& name, int64_t at_the_call) {
  return Term({.expr = size_var(name), .value = {.integer = at_the_call}});
}

Term index(const Expr& made) {
  static uint64_t count = 0;
  return Term({.expr = made, .op = Op::Var, .index_filter = uint64_t{1} << (count++ % 64)});
}

Axis axis(const Term& extent, const std::string& name) {
  const ReduceAxis declared = reduce_axis(extent->expr, name);
  return {index(declared), extent, declared};
}

std::vector<Expr> exprs_of(const Terms& terms) {
  std::vector<Expr> exprs;
  for (const Term& term : terms) exprs.push_back(term->expr);
  return exprs;
}

Term unary(Op op, const Term& x) {
  static const std::map<Op, Expr (*)(const Expr&)> functions = {{Op::Not, lanewise::operator~},
                                                                 {Op::Neg, lanewise::operator- },
                                                                  {Op::Abs, abs},
                                                                  {Op::Floor, floor},
                                                                  {Op::Ceil, ceil},
                                                                  {Op::Round, round},
                                                                  {Op::Sqrt, sqrt},
                                                                  {Op::Rsqrt, rsqrt},
                                                                  {Op::Exp, exp},
                                                                  {Op::Exp2, exp2},
                                                                  {Op::Log, log},
                                                                  {Op::Log2, log2},
                                                                  {Op::Sin, sin},
                                                                  {Op::Cos, cos},
                                                                  {Op::Tanh, tanh},
                                                                  {Op::Erf, erf}};
  return Term({.expr = functions.at(op)(x->expr), .op = op, .type = x->type, .operands = {x}});
}

Term approximate(Op op, const Term& x) {
  const auto function = op == Op::Exp ? fast::exp : op == Op::Exp2 ? fast::exp2 : fast::tanh;
  return Term(
      {.expr = function(x->expr), .op = op, .type = x->type, .operands = {x}, .is_approximate = true});
}

Term binary(Op op, const Term& a, const Term& b) {
  static const std::map<Op, Expr (*)(const Expr&, const Expr&)> functions = {
      {Op::Add, lanewise::operator+ },
       {Op::Sub, lanewise::operator- },
        {Op::Mul, lanewise::operator* },
         {Op::Div, lanewise::operator/ },
          {Op::Mod, lanewise::operator% },
           {Op::And, lanewise::operator& },
            {Op::Or, lanewise::operator| },
             {Op::Xor, lanewise::operator^ },
              {Op::Shl, lanewise::operator<< },
               {Op::Shr, lanewise::operator>> },
                {Op::Lt, lanewise::operator<},
                 {Op::Le, lanewise::operator<= },
                  {Op::Eq, lanewise::operator== },
                   {Op::Ne, lanewise::operator!= },
                    {Op::Min, lanewise::minimum},
                    {Op::Max, lanewise::maximum},
                    {Op::FMin, lanewise::fmin},
                    {Op::FMax, lanewise::fmax},
                    {Op::Pow, lanewise::pow}};
  const DType type = common_type(a, b);
  const bool compares = ir::is_comparison(op);
  return Term({.expr = functions.at(op)(a->expr, b->expr),
               .op = op,
               .type = compares ? bool_ : type,
               .operands = {promoted(a, type), promoted(b, type)},
               .is_literal = a->is_literal && b->is_literal && !compares});
}

Term cast(const Term& x, DType type) {
  Term::Node node =
      x->type == type && x->op != Op::Var ? *x.get() : Term::Node{x->expr, Op::Cast, type, Terms{x}};
  node.expr = lanewise::cast(x->expr, type);
  node.is_literal = false;
  return Term(std::move(node));
}

Term select(const Term& condition, const Term& a, const Term& b) {
  const DType type = common_type(a, b);
  return Term({.expr = lanewise::select(condition->expr, a->expr, b->expr),
               .op = Op::Select,
               .type = type,
               .operands = {condition, promoted(a, type), promoted(b, type)},
               .is_literal = a->is_literal && b->is_literal});
}

Term fma(const Term& a, const Term& b, const Term& c) {
  return Term({.expr = lanewise::fma(a->expr, b->expr, c->expr),
               .op = Op::Fma,
               .type = a->type,
               .operands = {a, promoted(b, a->type), promoted(c, a->type)}});
}

Term reduce(Op combine, const Term& x, const Axes& axes, const std::optional<Term>& where) {
  static const std::map<Op, Reduce> functions = {{Op::Add, sum},          {Op::Mul, prod},
                                                 {Op::Min, reduce_min},   {Op::Max, reduce_max},
                                                 {Op::FMin, reduce_fmin}, {Op::FMax, reduce_fmax}};
  Term::Node node = reduction(functions.at(combine), combine, x, axes, where);
  node.type = combine == Op::Add && size_of(x->type) < 4 ? i64 : x->type;
  node.operands[0] = promoted(x, node.type);
  return Term(std::move(node));
}

Term position_of(Op extreme, const Term& x, const Axes& axes, const std::optional<Term>& where) {
  Term::Node node = reduction(extreme == Op::Max ? argmax : argmin, extreme, x, axes, where);
  node.gives_position = true;
  return Term(std::move(node));
}

}  // namespace lanewise::fuzz
