#pragma once

#include <functional>
#include <memory>
#include <string>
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

namespace detail {

void check_arity(const std::string& name, size_t taken, size_t rank);

template <size_t>
using IndexArgument = const Expr&;

/// Calls `element(leading..., indices...)` with as many indices as it takes.
template <class Element, size_t... N, class... Leading>
Expr spread(const Element& element, const Indices& indices, const std::string& name,
            std::index_sequence<N...> /*taken*/, const Leading&... leading) {
  if constexpr (std::is_invocable_v<Element, const Leading&..., IndexArgument<N>...>) {
    check_arity(name, sizeof...(N), indices.size());
    return element(leading..., indices[N]...);
  } else {
    static_assert(sizeof...(N) < ir::limits::rank, "the function must take one Expr for each dimension");
    return spread(element, indices, name, std::make_index_sequence<sizeof...(N) + 1>{}, leading...);
  }
}

}  // namespace detail

/// The tensor whose element at (i, j, ...) is `element(i, j, ...)`.
template <class Element>
Tensor compute(const Shape& shape, const Element& element, const std::string& name = "compute") {
  return compute_indexed(
      shape, [&](const Indices& at) { return detail::spread(element, at, name, std::index_sequence<>{}); },
      name);
}

/// Like `compute`, but `element(self, i, j, ...)` may read `self` at earlier positions of one axis.
template <class Element>
Tensor recurrence(const Shape& shape, DType dtype, const Element& element,
                  const std::string& name = "recurrence", RecurrenceOptions options = {}) {
  const auto spread = [&](const Tensor& self, const Indices& at) {
    return detail::spread(element, at, name, std::index_sequence<>{}, self);
  };
  return recurrence_indexed(shape, dtype, spread, name, options);
}

}  // namespace lanewise
