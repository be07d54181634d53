#include "dsl/language/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "dsl/language/overflow_checks.h"
#include "dsl/language/promotion.h"
#include "dsl/language/read_checks.h"
#include "dsl/language/size_checks.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"

namespace lanewise {
namespace {

ir::Exprs checked_shape(const Shape& shape, const std::string& name) {
  if (shape.size() > ir::limits::rank) {
    throw DefinitionError(
        fmt::format("{} has {} dimensions, past the limit of {}", name, shape.size(), ir::limits::rank));
  }
  ir::Exprs extents;
  for (const Expr& dimension : shape) {
    const ir::Expr extent = dsl::as_index(dimension, "a dimension of " + name);
    if (!ir::only_of_sizes(extent) || extent->range.high < 0) {
      throw DefinitionError(
          fmt::format("a dimension of {} is {}; it must be a number from 0 up, or made of size_vars by "
                      "integer arithmetic without casts",
                      name, ir::brief(extent)));
    }
    extents.push_back(extent);
  }
  if (ir::has_too_many_elements(extents)) {
    throw DefinitionError(fmt::format("{} has shape {}, past the limit of {} elements", name,
                                      ir::to_string(extents), ir::limits::extent));
  }
  return extents;
}

ir::Definition start_definition(const ir::Exprs& shape, const std::vector<std::string>& names,
                                const std::string& tensor) {
  ir::Definition definition;
  for (size_t d = 0; d < shape.size(); ++d) {
    definition.axes.push_back(
        ir::loop_variable(d < names.size() ? names[d] : std::string(1, "ijklmnpq"[d]), shape[d]));
    if (shape[d]->range.low >= 0) continue;
    definition.requirements.emplace_back(
        ir::le(0, shape[d]),
        fmt::format("dimension {} of {}, {}, must not be negative", d, tensor, ir::brief(shape[d])));
  }
  return definition;
}

Indices indices_of(const ir::Definition& definition) {
  return Indices(definition.axes.begin(), definition.axes.end());
}

Tensor finish_definition(const ir::Exprs& shape, const std::string& name, ir::Definition definition) {
  dsl::check_size(name, definition);
  for (const ir::Expr& var : ir::free_variables(definition.value)) {
    if (!ir::is_index(var) || ir::is_size(var) || std::ranges::count(definition.axes, var) > 0) continue;
    throw DefinitionError(
        fmt::format("{} uses {}, which is neither one of its indices nor inside a reduction over it", name,
                    var->var->name));
  }
  ir::with_large_stack([&] {
    dsl::check_reads(name, definition);
    dsl::require_exact_indices(name, definition);
  });
  const DType dtype = definition.value->dtype();
  return Tensor(ir::make_buffer({.name = name,
                                 .dtype = dtype,
                                 .shape = shape,
                                 .definition = std::make_shared<ir::Definition>(std::move(definition))}));
}

}  // namespace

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
  return Tensor(ir::make_buffer(
      {.name = name, .dtype = dtype == DType::index ? i64 : dtype, .shape = checked_shape(shape, name)}));
}

Tensor compute_indexed(const Shape& shape, const std::function<Expr(const Indices&)>& element,
                       const std::string& name, const std::vector<std::string>& index_names) {
  const ir::Exprs extents = checked_shape(shape, name);
  ir::Definition definition = start_definition(extents, index_names, name);
  definition.value = dsl::as_data(element(indices_of(definition)));
  return finish_definition(extents, name, std::move(definition));
}

Tensor recurrence_indexed(const Shape& shape, DType dtype,
                          const std::function<Expr(const Tensor&, const Indices&)>& element,
                          const std::string& name, RecurrenceOptions options,
                          const std::vector<std::string>& index_names) {
  const Tensor self = placeholder(shape, dtype, name);
  const int rank = static_cast<int>(shape.size());
  if (options.axis < -rank || options.axis >= rank) {
    throw DefinitionError(
        fmt::format("{} has {} dimensions, so it has no axis {} to recur along", name, rank, options.axis));
  }
  ir::Definition definition = start_definition(self.buffer()->shape, index_names, name);
  definition.self = self.buffer();
  definition.ordered_axis = (options.axis + rank) % rank;
  definition.reversed = options.reverse;
  const Expr value = element(self, indices_of(definition));
  if (!value.is_literal() &&
      dsl::common_type(value, Expr(ir::zero({self.dtype()})), "recurrence") != self.dtype()) {
    throw DefinitionError(fmt::format("{} is declared {}, but its elements are {}; only cast() narrows", name,
                                      name_of(dtype), name_of(value.dtype())));
  }
  definition.value = dsl::coerce(value, self.dtype());
  return finish_definition(self.buffer()->shape, name, std::move(definition));
}

void detail::check_arity(const std::string& name, size_t taken, size_t rank) {
  if (taken == rank) return;
  throw DefinitionError(
      fmt::format("{} has {} dimensions, but its function takes {} indices", name, rank, taken));
}

}  // namespace lanewise
