#pragma once

#include <variant>

#include "dsl/language/reducer.h"

namespace lanewise {

struct ScanOptions {
  std::variant<std::string, Reducer> combine = "sum";  // or "prod", "max" or "min"
  int axis = -1;
  bool reverse = false;
};

/// `scan` for any rank, and any number of tensors.
Tensors scan_indexed(const Shape& shape, const std::function<Tuple(const Indices&)>& terms,
                     const Names& names, const ScanOptions& options = {},
                     const std::vector<std::string>& index_names = {});

/// Each element combines `term(i, j, ...)` with all the terms before it along one axis, associated in any
/// order.
template <class Term>
Tensor scan(const Shape& shape, const Term& term, const std::string& name = "scan",
            const ScanOptions& options = {}) {
  return scan_indexed(shape, detail::of_indices(term, name), Names(name), options)[0];
}
template <class Terms, size_t Count>
std::array<Tensor, Count> scan(const Shape& shape, const Terms& terms, NameList<Count> names,
                               const ScanOptions& options = {}) {
  return detail::as_array<Count>(
      scan_indexed(shape, detail::of_indices(terms, names[0]), detail::names_in(names), options));
}

}  // namespace lanewise
