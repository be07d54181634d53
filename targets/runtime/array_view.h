#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "ir/support/limits.h"
#include "ir/support/type.h"
#include "targets/runtime/device.h"

namespace lanewise {

using Extents = std::vector<int64_t>;

/// An array that someone else owns.
struct ArrayView {
  void* data = nullptr;     // an address, or a cl_mem
  int64_t byte_offset = 0;  // from `data` to the element at index (0, 0, ...)
  DType dtype = f32;
  int rank = 0;
  std::array<int64_t, ir::limits::rank> shape{};
  std::array<int64_t, ir::limits::rank> strides{};  // in elements; may be zero or negative
  Device device;
  bool read_only = false;

  [[nodiscard]] std::span<const int64_t> extents() const { return {shape.data(), static_cast<size_t>(rank)}; }
  [[nodiscard]] Extents copy_of_shape() const { return {shape.begin(), shape.begin() + rank}; }
  /// Of the element at index (0, 0, ...). A cl_mem has none.
  [[nodiscard]] std::byte* address() const {
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(data) + byte_offset);
  }
  /// The number of elements.
  [[nodiscard]] int64_t size() const;
  /// Row-major and without gaps. A dimension of extent 1 may have any stride.
  [[nodiscard]] bool is_contiguous() const;

  /// `count` positions of a dimension: `first`, `first + step`, and so on.
  [[nodiscard]] ArrayView slice(int dimension, int64_t first, int64_t count, int64_t step = 1) const;
  [[nodiscard]] ArrayView transposed(int first = 0, int second = 1) const;
  /// The same bytes as another type of the same size: how uint16_t storage becomes f16 or bf16.
  [[nodiscard]] ArrayView as(DType type) const;
};

/// Row-major, unless `strides` are given.
ArrayView view(void* data, DType dtype, const Extents& shape, Device device = {},
               const Extents& strides = {});

template <class Element>
  requires std::is_arithmetic_v<Element> && (sizeof(Element) <= 8)
constexpr DType dtype_of() {
  using enum ir::TypeKind;
  const ir::TypeKind kind = std::is_same_v<Element, bool>       ? boolean
                            : std::is_floating_point_v<Element> ? arithmetic_float
                            : std::is_signed_v<Element>         ? signed_integer
                                                                : unsigned_integer;
  for (const DType type : ir::tensor_types) {
    if (ir::info_of(type).kind == kind && size_of(type) == sizeof(Element)) return type;
  }
  return bool_;
}

/// A std::vector, std::array or std::span of numbers.
template <class Range>
concept HostElements = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                       std::is_arithmetic_v<std::ranges::range_value_t<Range>>;

namespace detail {
ArrayView view_elements(const void* data, size_t count, DType dtype, bool read_only, const Extents& shape);
/// Throws CallError unless memory that C++ knows as `held` may be viewed as `dtype`.
void check_element_type(DType held, DType dtype);
/// Null `strides` mean row-major.
void set_shape(ArrayView& array, int rank, const int64_t* shape, const int64_t* strides);
}  // namespace detail

/// Host elements as a row-major array, read-only if they are const. Their count must fit the shape.
template <HostElements Range>
ArrayView view(Range&& elements, const Extents& shape) {
  using Element = std::remove_reference_t<std::ranges::range_reference_t<Range>>;
  return detail::view_elements(std::ranges::data(elements), std::ranges::size(elements),
                               dtype_of<std::remove_const_t<Element>>(), std::is_const_v<Element>, shape);
}
template <HostElements Range>
ArrayView view(Range&& elements) {
  return view(elements, {static_cast<int64_t>(std::ranges::size(elements))});
}

/// The same as for `void*`, but read-only if the elements are const, and checked if they are numbers: `dtype`
/// must be their type. Bytes may hold any type, and 16-bit integers f16 or bf16.
template <class Element>
ArrayView view(Element* data, DType dtype, const Extents& shape, Device device = {},
               const Extents& strides = {}) {
  using Plain = std::remove_cv_t<Element>;
  if constexpr (std::is_arithmetic_v<Plain> && !std::is_same_v<Plain, char>)
    detail::check_element_type(dtype_of<Plain>(), dtype);
  ArrayView array = view(static_cast<void*>(const_cast<Plain*>(data)), dtype, shape, device, strides);
  array.read_only = std::is_const_v<Element>;
  return array;
}
/// With the type of the elements. A built-in array is not taken for a pointer, so that its length is checked.
template <class Pointer>
  requires std::is_pointer_v<Pointer> && std::is_arithmetic_v<std::remove_pointer_t<Pointer>>
ArrayView view(const Pointer& data, const Extents& shape, Device device = {}, const Extents& strides = {}) {
  return view(data, dtype_of<std::remove_cv_t<std::remove_pointer_t<Pointer>>>(), shape, device, strides);
}

namespace runtime {
/// "[3, 4]"
std::string to_string(std::span<const int64_t> extents);
}  // namespace runtime

}  // namespace lanewise
