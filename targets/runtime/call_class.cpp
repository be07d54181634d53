#include "targets/runtime/call_class.h"

#include <array>
#include <bit>
#include <numeric>

#include "ir/support/limits.h"

namespace lanewise::runtime {
namespace {

constexpr int64_t longest_exact_size = 4, longest_size = int64_t{1} << 30;
// Above the bit for a pitch, each digit is a dimension xor its place in memory.
constexpr int digit_bits = 3;

}  // namespace

int64_t class_of_size(int64_t size) {
  if (size > longest_size) return 0;
  return size <= longest_exact_size ? size : static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
}

int64_t least_of_class(int64_t size_class) {
  return size_class <= longest_exact_size ? size_class : size_class / 2 + 1;
}

int64_t class_of_layout(const ArrayView* array) {
  if (array == nullptr || array->is_contiguous()) return 0;
  std::array<int, ir::limits::rank> order = {};
  std::iota(order.begin(), order.end(), 0);
  // Dimensions of extent 1 keep their places, since their strides mean nothing.
  for (int a = 0; a < array->rank; ++a) {
    for (int b = a + 1; b < array->rank; ++b) {
      if (array->shape[a] > 1 && array->shape[b] > 1 && array->strides[order[a]] < array->strides[order[b]])
        std::swap(order[a], order[b]);
    }
  }
  int64_t code = 0, reach = 1;
  bool has_gap = false, has_aligned_rows = true;
  for (int place = array->rank; place-- > 0;) {
    const int d = order[place];
    const bool is_row = place + 1 == array->rank;
    code = code << digit_bits | (d ^ place);
    if (array->shape[d] == 1) continue;
    const int64_t stride = array->strides[d];
    if (stride < reach || stride > ir::limits::pitch || (is_row && stride != 1)) return -1;
    has_gap |= stride != reach;
    has_aligned_rows &= is_row || stride * size_of(array->dtype) % 16 == 0;
    reach = stride * array->shape[d];
  }
  return has_gap && !has_aligned_rows ? -1 : code << 1 | (has_gap ? 1 : 0);
}

bool is_pitched(int64_t layout_class) { return (layout_class & 1) != 0; }

std::vector<int> order_of(int64_t layout_class, int rank) {
  std::vector<int> order;
  for (int place = 0; place < rank && layout_class > 1; ++place)
    order.push_back(place ^
                    static_cast<int>(layout_class >> (1 + digit_bits * place) & ((1 << digit_bits) - 1)));
  return order;
}

}  // namespace lanewise::runtime
