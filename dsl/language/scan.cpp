#include "dsl/language/scan.h"

#include <fmt/format.h>

#include <map>

#include "dsl/language/definitions.h"
#include "dsl/language/promotion.h"
#include "ir/support/error.h"

namespace lanewise {
namespace {

/// Each term is scanned in the type that its reduction would have.
ir::ReducerRef named_reducer(const std::string& combine, const Tuple& terms, const ir::Expr& extent,
                             const std::string& name) {
  const std::map<std::string, std::pair<ir::Op, Expr (*)(const Expr&, const ReduceAxes&)>> known = {
      {"sum", {ir::Op::Add, sum}},
      {"prod", {ir::Op::Mul, prod}},
      {"max", {ir::Op::Max, reduce_max}},
      {"min", {ir::Op::Min, reduce_min}}};
  if (!known.contains(combine)) {
    throw DefinitionError(
        fmt::format(R"({} cannot combine by '{}'; a scan takes "sum", "prod", "max", "min" or a reducer)",
                    name, combine));
  }
  const auto& [op, reduction] = known.at(combine);
  const ReduceAxis along = reduce_axis(Expr(ir::maximum(extent, 0)));
  std::vector<ir::ReducerRef> parts;
  for (const Expr& term : terms) parts.push_back(ir::simple_reducer(op, reduction(term, along).dtype()));
  return ir::joint_reducer(parts);
}

}  // namespace

Tensors scan_indexed(const Shape& shape, const std::function<Tuple(const Indices&)>& terms,
                     const Names& names, const ScanOptions& options,
                     const std::vector<std::string>& index_names) {
  const ir::Exprs extents = dsl::checked_shape(shape, names[0]);
  ir::Definition definition = dsl::start_definition(extents, names, index_names);
  definition.ordered_axis = dsl::checked_axis(options.axis, shape.size(), names[0], "scan along");
  definition.reversed = options.reverse;
  const Tuple values = terms(dsl::indices_of(definition.axes));
  dsl::check_count(names, values.size(), "values from its function");
  const auto* own = std::get_if<Reducer>(&options.combine);
  definition.scan = own != nullptr ? own->for_terms(values, false)
                                   : named_reducer(std::get<std::string>(options.combine), values,
                                                   extents[definition.ordered_axis], names[0]);
  for (size_t n = 0; n < values.size(); ++n)
    definition.values.push_back(dsl::coerce(values[n], definition.scan->left[n]->dtype()));
  return dsl::define(extents, std::move(definition));
}

}  // namespace lanewise
