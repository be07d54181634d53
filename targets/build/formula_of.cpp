#include "targets/build/formula_of.h"

#include <fmt/format.h>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::targets {
namespace {

using runtime::Formula;
using Code = Formula::Op;

class FormulaWriter {
 public:
  explicit FormulaWriter(const FormulaInputs& inputs) : inputs_(inputs) {}

  Formula write(const ir::Expr& root) && {
    ir::for_each_node(root, [&](const ir::Expr& e) { steps_[e] = translate(e); });
    const int64_t result = steps_.at(root);
    if (result + 1 != std::ssize(formula_.steps)) step(Code::maximum, result, result);
    return std::move(formula_);
  }

 private:
  int64_t step(Code op, int64_t a, int64_t b = 0, int64_t c = 0) {
    formula_.steps.push_back({op, a, b, c});
    return std::ssize(formula_.steps) - 1;
  }
  int64_t number(int64_t value) { return step(Code::constant, value); }
  int64_t scaled(int64_t operand, int64_t factor) {
    return factor == 1 ? operand : step(Code::multiply, operand, number(factor));
  }
  int64_t is_zero(int64_t operand) { return step(Code::equal, operand, number(0)); }
  int64_t operand(const ir::Expr& e, size_t n) const { return steps_.at(e->args[n]); }

  int64_t affine(const ir::Expr& e) {
    int64_t sum = scaled(operand(e, 0), e->coefficients[0]);
    for (size_t n = 1; n < e->args.size(); ++n)
      sum = step(Code::add, sum, scaled(operand(e, n), e->coefficients[n]));
    return e->value.integer == 0 ? sum : step(Code::add, sum, number(e->value.integer));
  }

  int64_t translate(const ir::Expr& e) {
    const auto binary = [&](Code op) { return step(op, operand(e, 0), operand(e, 1)); };
    const bool is_wide = is_integer(e->dtype());  // narrower ones come only from scalars, as counts of steps
    if (is_wide || e->dtype() == bool_) {
      switch (e->op) {
        case ir::Op::Const:
          return number(e->value.integer);
        case ir::Op::Var:
          if (inputs_.contains(e)) return step(Code::input, static_cast<int64_t>(inputs_.at(e)));
          break;
        case ir::Op::Affine:
          return affine(e);
        case ir::Op::Add:
          return binary(Code::add);
        case ir::Op::Sub:
          return step(Code::add, operand(e, 0), scaled(operand(e, 1), -1));
        case ir::Op::Mul:
          return binary(Code::multiply);
        case ir::Op::Div:
          return binary(Code::divide);
        case ir::Op::Mod:
          return binary(Code::modulo);
        case ir::Op::Min:
          return binary(Code::minimum);
        case ir::Op::Max:
          return binary(Code::maximum);
        case ir::Op::And:
          return binary(Code::bitwise_and);
        case ir::Op::Or:
          return binary(Code::bitwise_or);
        case ir::Op::Xor:
          return binary(Code::bitwise_xor);
        case ir::Op::Lt:
          return binary(Code::less);
        case ir::Op::Le:
          return binary(Code::less_equal);
        case ir::Op::Eq:
          return binary(Code::equal);
        case ir::Op::Ne:
          return is_zero(binary(Code::equal));
        case ir::Op::Not:
          return step(Code::bitwise_xor, operand(e, 0), number(is_wide ? -1 : 1));
        case ir::Op::Neg:
          return scaled(operand(e, 0), -1);
        case ir::Op::Abs:
          return step(Code::maximum, operand(e, 0), scaled(operand(e, 0), -1));
        case ir::Op::Cast:
          return is_wide ? operand(e, 0) : is_zero(is_zero(operand(e, 0)));
        case ir::Op::Select:
          return step(Code::select, operand(e, 0), operand(e, 1), operand(e, 2));
        default:
          break;
      }
    }
    throw BuildError(fmt::format(
        "'{}' is part of a shape or a bound, but is not integer arithmetic on the sizes", ir::to_string(e)));
  }

  const FormulaInputs& inputs_;
  std::unordered_map<ir::Expr, int64_t> steps_;
  Formula formula_;
};

}  // namespace

Formula formula_of(const ir::Expr& e, const FormulaInputs& inputs) {
  if (const std::optional<int64_t> value = ir::as_integer(e)) return {.constant = *value};
  return FormulaWriter(inputs).write(e);
}

}  // namespace lanewise::targets
