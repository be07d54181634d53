#include "dsl/language/size_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/visit.h"

namespace lanewise::dsl {

Expr checked(ir::Expr node, bool is_literal) {
  if (node->depth > ir::limits::expression_depth) {
    throw DefinitionError(
        fmt::format("an expression may be nested only {} deep; use a reduction, or several computes",
                    ir::limits::expression_depth));
  }
  return Expr(std::move(node), is_literal);
}

int64_t count_operations(const ir::Expr& e) {
  int64_t count = 0;
  ir::for_each_node(e, [&](const ir::Expr&) { ++count; });
  return count;
}

void check_size(const std::string& name, ir::Definition& definition) {
  const ir::Exprs expressions = ir::expressions_of(definition);
  int64_t count = 0;
  ir::for_each_node(expressions, [&](const ir::Expr&) { ++count; });
  if (count > ir::limits::expression_nodes) {
    throw DefinitionError(
        fmt::format("{} has {} operations, past the limit of {}", name, count, ir::limits::expression_nodes));
  }
  for (const ir::Buffer& source : ir::sources_of(definition)) {
    if (source->definition) definition.depth = std::max(definition.depth, source->definition->depth);
  }
  definition.depth +=
      std::ranges::max(expressions, {}, [](const ir::Expr& e) { return e->depth; })->depth + 1;
  if (definition.depth > ir::limits::graph_depth) {
    throw DefinitionError(
        fmt::format("the computes that lead to {} are nested more than {} operations deep; use a "
                    "recurrence, or several kernels",
                    name, ir::limits::graph_depth));
  }
}

}  // namespace lanewise::dsl
