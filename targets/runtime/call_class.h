#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "targets/runtime/call_argument.h"

// Calls whose sizes are near each other, and whose arrays lie in memory in the same way, may have code of
// their own. Saved kernels store these numbers.
namespace lanewise::runtime {

/// The class of each size, then that of each argument's layout. Layouts are left out if all are row-major.
using CallClass = std::vector<int64_t>;

/// The largest size of the class: sizes up to 4 stand alone, and others go up to a power of two. It is 0 for
/// an empty or a huge size, which has no class.
int64_t class_of_size(int64_t size);
int64_t least_of_class(int64_t size_class);

/// 0 for a row-major array or a scalar, and -1 unless the array has unbroken rows that are a multiple of 16
/// bytes apart or have no gap.
int64_t class_of_layout(const ArrayView* array);
bool is_pitched(int64_t layout_class);
/// The dimensions as they lie in memory; empty if that is their own order.
std::vector<int> order_of(int64_t layout_class, int rank);

}  // namespace lanewise::runtime
