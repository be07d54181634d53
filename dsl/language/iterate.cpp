#include "dsl/language/iterate.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/definitions.h"
#include "dsl/language/promotion.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

/// The host counts the steps, so it must be able to work their number out.
ir::Expr checked_steps(const Expr& steps, const std::string& name) {
  const ir::Expr count = dsl::as_index(steps, "the number of steps of " + name);
  const bool is_beyond_the_host = ir::has_node(count, [](const ir::Expr& e) {
    const bool is_plain =
        e->op <= ir::Op::Max || ir::is_comparison(e->op) || e->op == ir::Op::Cast || e->op == ir::Op::Select;
    return !is_plain || is_float(e->dtype()) || (e->op == ir::Op::Var && ir::is_index(e) && !ir::is_size(e));
  });
  if (!is_beyond_the_host && count->range.high >= 0) return ir::minimum(count, ir::extent_limit(count));
  throw DefinitionError(
      fmt::format("{} takes {} steps; that must be a number from 0 up, or integer arithmetic on "
                  "sizes and scalars",
                  name, ir::brief(count)));
}

/// `source` again, as a tensor that `mark` gives its part in the repetition.
Tensor copy_of(const Tensor& source, const std::string& name,
               const std::function<void(ir::Definition&)>& mark) {
  const ir::Exprs& shape = source.buffer()->shape;
  ir::Definition definition = dsl::start_definition(shape, Names(name));
  definition.values = {source.at(dsl::indices_of(definition.axes)).node()};
  mark(definition);
  return dsl::define(shape, std::move(definition))[0];
}

void check_next(const Tensor& state, const Tensor& next, const std::string& name) {
  if (next.dtype() == state.dtype() && next.buffer()->shape == state.buffer()->shape) return;
  throw DefinitionError(fmt::format("the state {} is {}{}, but its step returns {}, which is {}{}", name,
                                    name_of(state.dtype()), ir::to_string(state.buffer()->shape), next.name(),
                                    name_of(next.dtype()), ir::to_string(next.buffer()->shape)));
}

}  // namespace

Tensors iterate(const Tensors& initial, const Expr& steps,
                const std::function<Tensors(const Expr& t, const Tensors& state)>& step, const Names& names) {
  dsl::check_count(names, initial.size(), "in the state");
  const auto repetition = std::make_shared<ir::Repetition>();
  repetition->steps = checked_steps(steps, names[0]);
  const ir::Expr t = repetition->step = ir::step_variable("t", ir::extent_limit(repetition->steps));
  Tensors state, results;
  for (size_t n = 0; n < names.size(); ++n) {
    state.push_back(
        copy_of(initial[n], names[n] + "_state", [&](ir::Definition& start) { start.state_of = t; }));
    repetition->states.push_back(state.back().buffer());
  }
  const Tensors nexts = step(Expr(t), state);
  dsl::check_count(names, nexts.size(), "from its step");
  for (size_t n = 0; n < names.size(); ++n) {
    check_next(state[n], nexts[n], names[n]);
    // It swaps with its state, so it needs memory of its own, which each step fills.
    const auto& made = nexts[n].buffer()->definition;
    const bool is_own = made && !made->state_of.defined() && std::ranges::count(made->open_steps, t) > 0 &&
                        std::ranges::count(repetition->nexts, nexts[n].buffer()) == 0;
    const auto in_step = [&](ir::Definition& next) { next.open_steps = {t}; };
    repetition->nexts.push_back(
        (is_own ? nexts[n] : copy_of(nexts[n], names[n] + "_next", in_step)).buffer());
  }
  for (size_t n = 0; n < names.size(); ++n)
    results.push_back(
        copy_of(state[n], names[n], [&](ir::Definition& result) { result.repetition = repetition; }));
  return results;
}

}  // namespace lanewise
