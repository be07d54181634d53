#include "ir/definition.h"

#include "ir/visit.h"

namespace lanewise::ir {

Exprs expressions_of(const Definition& definition) {
  Exprs all = definition.values;
  if (!definition.scatter) return all;
  all.insert(all.end(), definition.indices.begin(), definition.indices.end());
  all.push_back(definition.scatter->mask);
  if (definition.scatter->initial.defined()) all.push_back(definition.scatter->initial);
  return all;
}

std::vector<Buffer> sources_of(const Definition& definition) {
  std::vector<Buffer> sources;
  for (const Expr& read : loads_in(expressions_of(definition))) sources.push_back(read->buffer);
  if (const auto& repetition = definition.repetition) {
    sources.insert(sources.end(), repetition->states.begin(), repetition->states.end());
    sources.insert(sources.end(), repetition->nexts.begin(), repetition->nexts.end());
  }
  return sources;
}

Expr formula_of(const Buffer& tensor) {
  const auto& definition = tensor->definition;
  const bool has_one =
      definition && !definition->scan && !definition->scatter && !definition->state_of.defined();
  return has_one ? definition->values[tensor->member] : Expr();
}

}  // namespace lanewise::ir
