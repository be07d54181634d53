#pragma once

#include "dsl/language/tensor.h"

namespace lanewise {

/// The state after `steps` applications of `step(t, state)`, which builds any computes and returns the next
/// state. `steps` is a number, a size or an integer scalar, and storage does not grow with it.
Tensors iterate(const Tensors& initial, const Expr& steps,
                const std::function<Tensors(const Expr& t, const Tensors& state)>& step, const Names& names);

/// `step(t, u)` returns a Tensor.
template <class Step>
Tensor iterate(const Tensor& initial, const Expr& steps, const Step& step,
               const std::string& name = "iterate") {
  const auto on_list = [&](const Expr& t, const Tensors& state) { return Tensors{step(t, state[0])}; };
  return iterate(Tensors{initial}, steps, on_list, Names(name))[0];
}

/// `step(t, u, v, ...)` returns Tensors, a std::array or a std::tuple.
template <class Step, size_t Count>
std::array<Tensor, Count> iterate(const Tensors& initial, const Expr& steps, const Step& step,
                                  NameList<Count> names) {
  const auto on_list = [&](const Expr& t, const Tensors& state) {
    const auto at_step = [&](const auto&... tensors) { return step(t, tensors...); };
    return detail::as_vector<Tensor>(std::apply(at_step, detail::as_array<Count>(state)));
  };
  return detail::as_array<Count>(iterate(initial, steps, on_list, detail::names_in(names)));
}

}  // namespace lanewise
