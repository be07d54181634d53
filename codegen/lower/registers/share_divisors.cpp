// With r the correctly rounded 1 / d and q = a * r, fma(fma(-q, d, a), r, q) is the correctly rounded a / d
// as long as nothing overflows or underflows (Markstein's correction step). One comparison of the result
// tells.
#include <algorithm>
#include <limits>

#include "codegen/analysis/constant_divisor.h"
#include "codegen/analysis/queries.h"
#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/approximate.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

// A divisor within these bounds and a quotient above that one leave the remainder exact.
constexpr double smallest_divisor = 0x1p-40, largest_divisor = 0x1p40, smallest_quotient = 0x1p-60;

/// Emitters do better with most constants.
bool has_one_divisor(const Expr& e) {
  if (e->op != Op::Div || e->dtype() != f32 || is_approximate(e) || e->type.lanes < 4 ||
      !is_broadcast(e->args[1]))
    return false;
  const Expr& divisor = e->args[1]->args[0];
  return divisor->op != Op::Const || !analyse_divisor(static_cast<float>(divisor->value.real));
}

Expr expand(const Expr& division, Stmts& code) {
  const auto name = [&](const char* text, const Expr& value) { return name_value(text, value, code); };
  const auto number = [](double value) { return constant(f32, value); };
  const int lanes = division->type.lanes;
  const Expr dividend = name("dividend", division->args[0]),
             divisor = name("divisor", division->args[1]->args[0]);
  const Expr size = unary(Op::Abs, divisor);
  const Expr reciprocal = broadcast(
      name("reciprocal", select(le(number(smallest_divisor), size) && le(size, number(largest_divisor)),
                                number(1) / divisor, number(std::numeric_limits<double>::quiet_NaN()))),
      lanes);
  const Expr estimate = name("estimate", dividend * reciprocal);
  const Expr remainder = fma(unary(Op::Neg, estimate), broadcast(divisor, lanes), dividend);
  const Expr quotient = name("quotient", fma(remainder, reciprocal, estimate));

  Expr is_exact = boolean(true);  // false of NaN, which every overflow above ends in
  for (int lane = 0; lane < lanes; ++lane)
    is_exact = is_exact && le(number(smallest_quotient), unary(Op::Abs, extract(quotient, lane)));
  const Buffer held = make_buffer({.name = "quotients", .dtype = f32, .shape = {lanes}, .space = local});
  const int piece = std::min(lanes, 4);
  const auto hold = [&](const Expr& vector) {
    Stmts stores;
    for (int first = 0; first < lanes; first += piece) {
      Exprs part;
      for (int lane = first; lane < first + piece; ++lane) part.push_back(extract(vector, lane));
      stores.push_back(make(Store{held, {first}, pack(part)}));
    }
    return block(stores);
  };
  const Let exact = {variable("quotient", division->type), dividend / broadcast(divisor, lanes)};
  code.push_back(branch(is_exact, hold(quotient), block({make(exact), hold(exact.var)})));
  Exprs result;
  for (int lane = 0; lane < lanes; ++lane)
    result.push_back(extract(load(held, {lane / piece * piece}, boolean(true), piece), lane % piece));
  return pack(result);
}

}  // namespace

Stmt share_divisors(const Stmt& body) {
  bool is_needed = false;
  for_each_node(body, [&](const Expr& e) { is_needed = is_needed || has_one_divisor(e); });
  if (!is_needed) return body;
  return rewrite_stmts(body, [](const Stmt& s) {
    if (as<Let>(s) == nullptr && as<Store>(s) == nullptr) return s;
    Stmts code;
    const Stmt rest = Rewriter([&](const Expr& e) { return has_one_divisor(e) ? expand(e, code) : e; })(s);
    code.push_back(rest);
    return block(code);
  });
}

}  // namespace lanewise::codegen
