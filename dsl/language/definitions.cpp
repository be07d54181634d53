#include "dsl/language/definitions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "dsl/language/overflow_checks.h"
#include "dsl/language/promotion.h"
#include "dsl/language/read_checks.h"
#include "dsl/language/size_checks.h"
#include "dsl/language/value_ranges.h"
#include "ir/bounds.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// Also notes the steps that the definition changes with.
void check_variables(ir::Definition& definition) {
  const std::string& name = definition.names[0];
  ir::Exprs& steps = definition.open_steps;
  for (const ir::Expr& e : ir::expressions_of(definition)) {
    for (const ir::Expr& var : ir::free_variables(e)) {
      if (ir::is_step(var)) steps.push_back(var);
      if (!ir::is_index(var) || ir::is_size(var) || ir::is_step(var) ||
          std::ranges::count(definition.axes, var) > 0 ||
          (definition.scatter && std::ranges::count(definition.scatter->positions, var) > 0))
        continue;
      throw DefinitionError(
          fmt::format("{} uses {}, which is neither one of its {} nor inside a reduction over it", name,
                      var->var->name, definition.scatter ? "axes" : "indices"));
    }
  }
  if (definition.state_of.defined()) steps.push_back(definition.state_of);
  for (const ir::Buffer& source : ir::sources_of(definition)) {
    if (source->definition) std::ranges::copy(source->definition->open_steps, std::back_inserter(steps));
  }
  std::ranges::sort(steps, ir::precedes);
  steps.erase(std::ranges::unique(steps).begin(), steps.end());
  if (definition.repetition) std::erase(steps, definition.repetition->step);
}

Tensors finish(const ir::Exprs& shape, ir::Definition definition, bool proves_reads) {
  const std::string name = definition.names[0];
  check_size(name, definition);
  check_variables(definition);
  ir::with_large_stack([&] {
    if (proves_reads) check_reads(name, definition);
    require_exact_indices(name, definition);
  });
  const auto shared = std::make_shared<const ir::Definition>(std::move(definition));
  Tensors tensors;
  for (size_t n = 0; n < shared->values.size(); ++n) {
    tensors.emplace_back(ir::make_buffer({.name = shared->names[n],
                                          .dtype = shared->values[n]->dtype(),
                                          .shape = shape,
                                          .definition = shared,
                                          .member = n}));
  }
  return tensors;
}

}  // namespace

ir::Exprs checked_shape(const Shape& shape, const std::string& name) {
  if (shape.size() > ir::limits::rank) {
    throw DefinitionError(
        fmt::format("{} has {} dimensions, past the limit of {}", name, shape.size(), ir::limits::rank));
  }
  ir::Exprs extents;
  for (const Expr& dimension : shape) {
    const ir::Expr extent = as_index(dimension, "a dimension of " + name);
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

int checked_axis(int axis, size_t rank, const std::string& name, std::string_view use) {
  const auto count = static_cast<int>(rank);
  if (axis >= -count && axis < count) return (axis + count) % count;
  throw DefinitionError(
      fmt::format("{} has {} dimensions, so it has no axis {} to {}", name, rank, axis, use));
}

void check_count(const Names& names, size_t count, std::string_view what) {
  if (count == names.size()) return;
  throw DefinitionError(fmt::format(
      "[{}] names {} tensor{}, but there {} {} {}; give a list with a name for each", fmt::join(names, ", "),
      names.size(), names.size() == 1 ? "" : "s", count == 1 ? "is" : "are", count, what));
}

ir::Definition start_definition(const ir::Exprs& shape, const Names& names,
                                const std::vector<std::string>& index_names) {
  ir::Definition definition = {names};
  for (size_t d = 0; d < shape.size(); ++d) {
    definition.axes.push_back(
        ir::loop_variable(d < index_names.size() ? index_names[d] : std::string(1, "ijklmnpq"[d]), shape[d]));
    if (shape[d]->range.low >= 0) continue;
    definition.requirements.emplace_back(
        ir::le(0, shape[d]),
        fmt::format("dimension {} of {}, {}, must not be negative", d, names[0], ir::brief(shape[d])));
  }
  return definition;
}

ir::Expr element_for(const std::string& name, DType dtype, const Expr& value) {
  const bool fits = value.is_literal() || (is_integer(dtype) && is_integer(value.dtype()) &&
                                           fits_in(ValueRanges()(value.node()), dtype));
  if (fits || common_type(value, Expr(ir::zero({dtype})), name) == dtype) return coerce(value, dtype);
  throw DefinitionError(fmt::format("{} is declared {}, but its elements are {}; only cast() narrows", name,
                                    name_of(dtype), name_of(value.dtype())));
}

DType type_holding(const ir::Expr& largest, DType narrow, DType wide) {
  return largest->range.high <= ir::highest(narrow).integer ? narrow : wide;
}

Tensors define(const ir::Exprs& shape, ir::Definition definition) {
  return finish(shape, std::move(definition), true);
}

Tensors define_proved(const ir::Exprs& shape, ir::Definition definition) {
  return finish(shape, std::move(definition), false);
}

}  // namespace lanewise::dsl
