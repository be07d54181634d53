#pragma once

#include <vector>

#include "ir/interval.h"

namespace lanewise::dsl {

/// Some of a kernel's calls, with arrays on 16-byte boundaries.
struct Calls {
  /// As in ir::Binding.
  struct Array {
    std::vector<int> order;
    bool pitched = false;
  };
  std::vector<ir::Interval> sizes;  // for each of the signature's, or none
  std::vector<Array> arrays;        // for each argument, or none if all are row-major
};

}  // namespace lanewise::dsl
