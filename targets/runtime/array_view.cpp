#include "targets/runtime/array_view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/support/error.h"
#include "targets/runtime/saturating.h"

namespace lanewise {
namespace {

using runtime::saturating_add;
using runtime::saturating_multiply;

void check_dimension(const ArrayView& array, int dimension) {
  if (dimension >= 0 && dimension < array.rank) return;
  throw CallError(fmt::format("an array of rank {} has no dimension {}", array.rank, dimension));
}

}  // namespace

int64_t ArrayView::size() const {
  int64_t count = 1;
  for (const int64_t extent : extents()) count = saturating_multiply(count, extent);
  return count;
}

bool ArrayView::is_contiguous() const {
  int64_t expected = 1;
  for (int d = rank - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return size() == 0;
    expected = saturating_multiply(expected, shape[d]);
  }
  return true;
}

ArrayView ArrayView::slice(int dimension, int64_t first, int64_t count, int64_t step) const {
  check_dimension(*this, dimension);
  const int64_t last = count > 0 ? saturating_add(first, saturating_multiply(count - 1, step)) : first;
  if (count < 0 || (count > 0 && (std::min(first, last) < 0 || std::max(first, last) >= shape[dimension]))) {
    throw CallError(fmt::format("a slice of {} from {} in steps of {} does not fit a dimension of {}", count,
                                first, step, shape[dimension]));
  }
  ArrayView result = *this;
  if (count > 0) result.byte_offset += first * strides[dimension] * size_of(dtype);
  result.shape[dimension] = count;
  result.strides[dimension] = saturating_multiply(strides[dimension], step);
  return result;
}

ArrayView ArrayView::transposed(int first, int second) const {
  check_dimension(*this, first);
  check_dimension(*this, second);
  ArrayView result = *this;
  std::swap(result.shape[first], result.shape[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

ArrayView ArrayView::as(DType type) const {
  if (size_of(type) != size_of(dtype)) {
    throw CallError(fmt::format("cannot view {} as {}: their sizes differ", name_of(dtype), name_of(type)));
  }
  ArrayView result = *this;
  result.dtype = type;
  return result;
}

ArrayView view(void* data, DType dtype, const Extents& shape, Device device, const Extents& strides) {
  if (!strides.empty() && strides.size() != shape.size()) {
    throw CallError(fmt::format("shape {} needs {} strides, got {}", runtime::to_string(shape), shape.size(),
                                strides.size()));
  }
  ArrayView array{.data = data, .dtype = dtype, .device = device};
  detail::set_shape(array, static_cast<int>(shape.size()), shape.data(),
                    strides.empty() ? nullptr : strides.data());
  return array;
}

ArrayView detail::view_elements(const void* data, size_t count, DType dtype, bool read_only,
                                const Extents& shape) {
  ArrayView array = view(const_cast<void*>(data), dtype, shape);  // read_only guards it
  array.read_only = read_only;
  if (static_cast<size_t>(array.size()) != count) {
    throw CallError(
        fmt::format("shape {} needs {} elements, got {}", runtime::to_string(shape), array.size(), count));
  }
  return array;
}

void detail::check_element_type(DType held, DType dtype) {
  if (held == dtype || held == u8 || ((held == u16 || held == i16) && (dtype == f16 || dtype == bf16)))
    return;
  throw CallError(
      fmt::format("cannot view a pointer to {0} as {1}; give the type {0}, or cast the pointer to "
                  "void* if the memory does hold {1}",
                  name_of(held), name_of(dtype)));
}

void detail::set_shape(ArrayView& array, int rank, const int64_t* shape, const int64_t* strides) {
  if (rank < 0 || rank > ir::limits::rank) {
    throw CallError(fmt::format("an array may have up to {} dimensions, got {}", ir::limits::rank, rank));
  }
  array.rank = rank;
  int64_t dense = 1;
  for (int d = rank - 1; d >= 0; --d) {
    if (shape[d] < 0) {
      throw CallError(fmt::format("shape {} has a negative extent",
                                  runtime::to_string({shape, static_cast<size_t>(rank)})));
    }
    array.shape[d] = shape[d];
    array.strides[d] = strides != nullptr ? strides[d] : dense;
    dense = saturating_multiply(dense, shape[d]);
  }
}

std::string runtime::to_string(std::span<const int64_t> extents) {
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

}  // namespace lanewise
