#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "dsl/language/expr.h"
#include "ir/buffer.h"
#include "ir/support/limits.h"

namespace lanewise {

using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

/// An input, a compute, or a copy that a schedule made. Copies of a Tensor are the same tensor.
class Tensor {
 public:
  explicit Tensor(ir::Buffer buffer) : buffer_(std::move(buffer)) {}

  [[nodiscard]] const std::string& name() const { return buffer_->name; }
  [[nodiscard]] DType dtype() const { return buffer_->dtype; }
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] const ir::Buffer& buffer() const { return buffer_; }
  bool operator==(const Tensor&) const = default;

  [[nodiscard]] Expr at(const Indices& indices) const;
  template <class... Index>
  Expr operator()(const Index&... indices) const {
    return at(Indices{Expr(indices)...});
  }

 private:
  ir::Buffer buffer_;
};

using Tensors = std::vector<Tensor>;

/// One for each tensor of a tuple.
struct Names : std::vector<std::string> {
  explicit Names(std::vector<std::string> names);
  explicit Names(const std::string& name) : vector{name} {}
};
/// In a call, {"low", "high"}. The result then has as many tensors, for a structured binding.
template <size_t Count>
using NameList = const char* const (&)[Count];  // NOLINT(*-c-arrays)

Tensor placeholder(const Shape& shape, DType dtype = f32, const std::string& name = "input");

struct RecurrenceOptions {
  int axis = -1;
  bool reverse = false;
};

/// `compute` and `recurrence` for any rank. `index_names` name the loops, and default to i, j, k, ...
Tensor compute_indexed(const Shape& shape, const std::function<Expr(const Indices&)>& element,
                       const std::string& name, const std::vector<std::string>& index_names = {});
Tensor recurrence_indexed(const Shape& shape, DType dtype,
                          const std::function<Expr(const Tensor&, const Indices&)>& element,
                          const std::string& name, RecurrenceOptions options = {},
                          const std::vector<std::string>& index_names = {});
Tensors compute_indexed(const Shape& shape, const std::function<Tuple(const Indices&)>& elements,
                        const Names& names, const std::vector<std::string>& index_names = {});
Tensors recurrence_indexed(const Shape& shape, const std::vector<DType>& dtypes,
                           const std::function<Tuple(const Tensors&, const Indices&)>& elements,
                           const Names& names, RecurrenceOptions options = {},
                           const std::vector<std::string>& index_names = {});

namespace detail {

void check_arity(const std::string& name, size_t taken, size_t rank);

template <size_t>
using IndexArgument = const Expr&;

/// Calls `element(leading..., indices...)` with as many indices as it takes.
template <class Element, size_t... N, class... Leading>
auto spread(const Element& element, const Indices& indices, const std::string& name,
            std::index_sequence<N...> /*taken*/, const Leading&... leading) {
  if constexpr (std::is_invocable_v<Element, const Leading&..., IndexArgument<N>...>) {
    check_arity(name, sizeof...(N), indices.size());
    return element(leading..., indices[N]...);
  } else {
    static_assert(sizeof...(N) < ir::limits::rank, "the function must take one Expr for each dimension");
    return spread(element, indices, name, std::make_index_sequence<sizeof...(N) + 1>{}, leading...);
  }
}

/// From one value, a container of them, or a std::tuple.
template <class Element, class Values>
std::vector<Element> as_vector(const Values& values) {
  if constexpr (std::is_convertible_v<Values, Element>) {
    return {Element(values)};
  } else if constexpr (requires { values.begin(); }) {
    return {values.begin(), values.end()};
  } else {
    return std::apply([](const auto&... value) { return std::vector<Element>{Element(value)...}; }, values);
  }
}

template <class Element>
std::function<Tuple(const Indices&)> of_indices(const Element& element, const std::string& name) {
  return [&element, name](const Indices& at) {
    return as_vector<Expr>(spread(element, at, name, std::index_sequence<>{}));
  };
}

template <size_t Count>
Names names_in(NameList<Count> names) {
  return Names(std::vector<std::string>(names, names + Count));
}

template <size_t Count>
std::array<Tensor, Count> as_array(const Tensors& tensors) {
  return [&]<size_t... N>(std::index_sequence<N...>) {
    return std::array{tensors[N]...};
  }(std::make_index_sequence<Count>{});
}

}  // namespace detail

/// The tensor whose element at (i, j, ...) is `element(i, j, ...)`.
template <class Element>
Tensor compute(const Shape& shape, const Element& element, const std::string& name = "compute") {
  return compute_indexed(shape, detail::of_indices(element, name), Names(name))[0];
}

/// Several tensors from one stage. `elements` returns a Tuple, a std::array or a std::tuple.
template <class Elements, size_t Count>
std::array<Tensor, Count> compute(const Shape& shape, const Elements& elements, NameList<Count> names) {
  return detail::as_array<Count>(
      compute_indexed(shape, detail::of_indices(elements, names[0]), detail::names_in(names)));
}

/// Like `compute`, but `element(self, i, j, ...)` may read `self` at earlier positions of one axis.
template <class Element>
Tensor recurrence(const Shape& shape, DType dtype, const Element& element,
                  const std::string& name = "recurrence", RecurrenceOptions options = {}) {
  const auto spread = [&](const Tensor& self, const Indices& at) -> Expr {
    return detail::spread(element, at, name, std::index_sequence<>{}, self);
  };
  return recurrence_indexed(shape, dtype, spread, name, options);
}

/// The same for several tensors, each of which may read them all. `self` is a Tensors.
template <class Elements, size_t Count>
std::array<Tensor, Count> recurrence(const Shape& shape, const std::vector<DType>& dtypes,
                                     const Elements& elements, NameList<Count> names,
                                     RecurrenceOptions options = {}) {
  const auto spread = [&](const Tensors& self, const Indices& at) {
    return detail::as_vector<Expr>(detail::spread(elements, at, names[0], std::index_sequence<>{}, self));
  };
  return detail::as_array<Count>(recurrence_indexed(shape, dtypes, spread, detail::names_in(names), options));
}

}  // namespace lanewise
