#include "dsl/language/tensor.h"

#include <fmt/format.h>

#include "dsl/language/definitions.h"
#include "dsl/language/promotion.h"
#include "dsl/language/size_checks.h"
#include "ir/support/error.h"

namespace lanewise {

Names::Names(std::vector<std::string> names) : vector(std::move(names)) {
  if (!empty() && size() <= ir::limits::tuple_elements) return;
  throw DefinitionError(
      fmt::format("a tuple has 1 to {} tensors, not {}", ir::limits::tuple_elements, size()));
}

Shape Tensor::shape() const {
  Shape result;
  for (const ir::Expr& extent : buffer_->shape) {
    const auto fixed = ir::as_integer(extent);
    result.push_back(fixed ? Expr(*fixed) : Expr(extent));
  }
  return result;
}

Expr Tensor::at(const Indices& indices) const {
  if (buffer_->space != Space::global) {
    throw DefinitionError(
        fmt::format("{} is a schedule's copy; a compute reads {} itself", name(), buffer_->tensor));
  }
  if (indices.size() != buffer_->shape.size()) {
    throw DefinitionError(
        fmt::format("{} has {} dimensions, but is read with {}; give one index for each, all at once", name(),
                    buffer_->shape.size(), indices.size()));
  }
  ir::Exprs place;
  for (const Expr& index : indices) place.push_back(dsl::as_index(index, "an index of " + name()));
  return dsl::checked(ir::load(buffer_, std::move(place)));
}

Tensor placeholder(const Shape& shape, DType dtype, const std::string& name) {
  return Tensor(ir::make_buffer({.name = name,
                                 .dtype = dtype == DType::index ? i64 : dtype,
                                 .shape = dsl::checked_shape(shape, name)}));
}

Tensors compute_indexed(const Shape& shape, const std::function<Tuple(const Indices&)>& elements,
                        const Names& names, const std::vector<std::string>& index_names) {
  const ir::Exprs extents = dsl::checked_shape(shape, names[0]);
  ir::Definition definition = dsl::start_definition(extents, names, index_names);
  for (const Expr& value : elements(dsl::indices_of(definition.axes)))
    definition.values.push_back(dsl::as_data(value));
  dsl::check_count(names, definition.values.size(), "values from its function");
  return dsl::define(extents, std::move(definition));
}

Tensor compute_indexed(const Shape& shape, const std::function<Expr(const Indices&)>& element,
                       const std::string& name, const std::vector<std::string>& index_names) {
  return compute_indexed(
      shape, [&](const Indices& at) { return Tuple{element(at)}; }, Names(name), index_names)[0];
}

Tensors recurrence_indexed(const Shape& shape, const std::vector<DType>& dtypes,
                           const std::function<Tuple(const Tensors&, const Indices&)>& elements,
                           const Names& names, RecurrenceOptions options,
                           const std::vector<std::string>& index_names) {
  dsl::check_count(names, dtypes.size(), "types");
  const ir::Exprs extents = dsl::checked_shape(shape, names[0]);
  ir::Definition definition = dsl::start_definition(extents, names, index_names);
  definition.ordered_axis = dsl::checked_axis(options.axis, shape.size(), names[0], "recur along");
  definition.reversed = options.reverse;
  Tensors selves;
  for (size_t n = 0; n < names.size(); ++n)
    definition.selves.push_back(selves.emplace_back(placeholder(shape, dtypes[n], names[n])).buffer());
  const Tuple values = elements(selves, dsl::indices_of(definition.axes));
  dsl::check_count(names, values.size(), "values from its function");
  for (size_t n = 0; n < names.size(); ++n)
    definition.values.push_back(dsl::element_for(names[n], selves[n].dtype(), values[n]));
  return dsl::define(extents, std::move(definition));
}

Tensor recurrence_indexed(const Shape& shape, DType dtype,
                          const std::function<Expr(const Tensor&, const Indices&)>& element,
                          const std::string& name, RecurrenceOptions options,
                          const std::vector<std::string>& index_names) {
  const auto elements = [&](const Tensors& selves, const Indices& at) {
    return Tuple{element(selves[0], at)};
  };
  return recurrence_indexed(shape, std::vector{dtype}, elements, Names(name), options, index_names)[0];
}

void detail::check_arity(const std::string& name, size_t taken, size_t rank) {
  if (taken == rank) return;
  throw DefinitionError(
      fmt::format("{} has {} dimensions, but its function takes {} indices", name, rank, taken));
}

}  // namespace lanewise
