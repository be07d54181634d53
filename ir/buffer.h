#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/support/matrix.h"

namespace lanewise {

/// Where a buffer lives. `local` means registers: each thread has its own copy.
enum class Space : uint8_t { global, shared, local };
inline constexpr Space shared = Space::shared, local = Space::local;
std::string_view name_of(Space space);

namespace ir {

/// Where each element of a buffer lies, as index expressions of its coordinates. Strides, padding and
/// swizzles are all such maps.
struct Layout {
  Exprs coordinates;  // a variable for each dimension
  Expr offset;        // in elements, or the register's number
  Expr size;          // elements from offset 0 to the end

  [[nodiscard]] Expr offset_of(std::span<const Expr> indices) const;

  static Layout strided(const Exprs& shape, const Exprs& strides);
  /// Row-major, with `padding` unused elements after each row.
  static Layout dense(const Exprs& shape, int64_t padding = 0);
  /// Row-major, but a row's chunks of `chunk` elements are permuted by xor with (row / rows_per_step) %
  /// steps.
  static Layout swizzled(const Exprs& shape, int64_t chunk, int64_t rows_per_step, int64_t steps);
  /// As TmaSwizzle says, with panels as wide as the rows allow.
  static Layout tma_swizzled(const Exprs& shape, DType type);
};

/// The coordinates of a row-major number.
Exprs unravelled(Expr number, const Exprs& extents);

/// How a user or the compiler wants a shared tile laid out.
struct LayoutChoice {
  enum class Kind : uint8_t { automatic, plain, padded, swizzled, tma_swizzled };
  Kind kind = Kind::automatic;
  int64_t elements = 0;  // the padding of a row, the chunk of a swizzle, or a whole row under TMA's swizzle
};

struct Definition;

struct BufferNode {
  std::string name;    // the user's text: not unique, and not an identifier
  std::string tensor;  // the user's tensor that it holds, or holds a part of
  DType dtype = f32;
  Exprs shape;
  Space space = Space::global;
  Layout layout;        // dense if left undefined
  LayoutChoice wanted;  // shared buffers only
  int alignment = 16;   // of the first element, in bytes
  bool may_alias = false;
  /// The threads that share out a local tile. Each holds some of its elements, until lowering gives it
  /// registers.
  Scope scope = Scope::thread;
  bool slides = false;     // a tile that keeps elements from one trip of its loop to the next
  int cluster_blocks = 1;  // distributed shared memory: each of so many blocks holds an equal run of it
  std::shared_ptr<const Definition> definition;
  size_t member = 0;    // which of its definition's tensors it is
  uint64_t serial = 0;  // set by make_buffer; orders buffers
};

Buffer make_buffer(BufferNode description);
inline bool is_distributed(const Buffer& buffer) { return buffer && buffer->scope != Scope::thread; }
/// The size of a buffer whose shape is constant.
int64_t bytes_of(const Buffer& buffer);
/// Of a tile, flat or not, that has TMA's swizzle.
TmaSwizzle tma_swizzle_of(const Buffer& tile);
/// The known alignment, in bytes, of the element at `offset` of a flat buffer.
int alignment_of(const Buffer& buffer, const Expr& offset);

}  // namespace ir
}  // namespace lanewise
