#include "ir/buffer.h"

#include <array>
#include <atomic>
#include <numeric>

#include "ir/support/error.h"
#include "ir/visit.h"

std::string_view lanewise::name_of(Space space) {
  constexpr auto names = std::to_array<std::string_view>({"global", "shared", "local"});
  return names[static_cast<size_t>(space)];
}

namespace lanewise::ir {

Expr Layout::offset_of(std::span<const Expr> indices) const {
  return substitute(offset, zip(coordinates, indices));
}

Layout Layout::strided(const Exprs& shape, const Exprs& strides) {
  Layout layout = {.offset = 0, .size = 1};
  for (size_t d = 0; d < shape.size(); ++d) {
    // Unbounded, since a predicated access may lie outside the buffer.
    layout.coordinates.push_back(index_variable("c", {}));
    layout.offset = layout.offset + layout.coordinates[d] * strides[d];
    layout.size = layout.size + (shape[d] - 1) * strides[d];
  }
  return layout;
}

Layout Layout::dense(const Exprs& shape, int64_t padding) {
  Exprs strides(shape.size());
  Expr size = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = size;
    size = size * (d + 1 == shape.size() ? shape[d] + padding : shape[d]);
  }
  Layout layout = strided(shape, strides);
  layout.size = size;
  return layout;
}

Layout Layout::swizzled(const Exprs& shape, int64_t chunk, int64_t rows_per_step, int64_t steps) {
  Layout layout = dense(shape);
  const Expr column = layout.coordinates.back();
  const Expr row = (layout.offset - column) / shape.back();
  const Expr moved = binary(Op::Xor, column / chunk, row / rows_per_step % steps);
  layout.offset = layout.offset - column + moved * chunk + column % chunk;
  return layout;
}

Layout Layout::tma_swizzled(const Exprs& shape, DType type) {
  const int64_t chunk = 16 / size_of(type), width = std::gcd(*as_integer(shape.back()), 8 * chunk);
  Layout layout = dense(shape);
  const Expr column = layout.coordinates.back();
  const Expr row = (layout.offset - column) / shape.back(), rows = layout.size / shape.back();
  const Expr moved = binary(Op::Xor, column % width / chunk, row / (8 * chunk / width) % (width / chunk));
  layout.offset = (column / width * rows + row) * width + moved * chunk + column % chunk;
  return layout;
}

TmaSwizzle tma_swizzle_of(const Buffer& tile) {
  invariant(tile->wanted.kind == LayoutChoice::Kind::tma_swizzled, "a tile without TMA's swizzle");
  const int64_t whole_row = tile->wanted.elements * size_of(tile->dtype),
                row = std::gcd<int64_t>(whole_row, 128);
  return {row, bytes_of(tile) / whole_row * row};
}

Exprs unravelled(Expr number, const Exprs& extents) {
  Exprs coordinates(extents.size());
  for (size_t d = extents.size(); d-- > 0; number = number / extents[d])
    coordinates[d] = d == 0 ? number : number % extents[d];
  return coordinates;
}

Buffer make_buffer(BufferNode description) {
  static std::atomic<uint64_t> serial;
  description.serial = serial++;
  if (description.tensor.empty()) description.tensor = description.name;
  if (!description.layout.offset.defined()) description.layout = Layout::dense(description.shape);
  return std::make_shared<const BufferNode>(std::move(description));
}

int64_t bytes_of(const Buffer& buffer) {
  const auto size = as_integer(buffer->layout.size);
  invariant(size.has_value(), "a buffer of unknown size");
  return *size * size_of(buffer->dtype);
}

int alignment_of(const Buffer& buffer, const Expr& offset) {
  const int element = size_of(buffer->dtype);
  return element * static_cast<int>(std::gcd<int64_t>(std::max(buffer->alignment / element, 1),
                                                      offset->congruence.divisor()));
}

}  // namespace lanewise::ir
