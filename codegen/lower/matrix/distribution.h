#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/buffer.h"

namespace lanewise::codegen {

/// How the threads of a wave or a warpgroup share out the elements of a tile, or the points of a TileLoop. A
/// thread's number and a slot's number are read as digits, lowest first, and each digit moves along one
/// dimension by a fixed step. It is an ir::Fragment of any rank, and what Triton calls a distributed layout.
struct Distribution {
  /// Threads that differ in such a digit hold the same element; or else shares of one total.
  static constexpr int replicated = -1, partial = -2;

  struct Digit {
    int64_t count = 1;
    int dimension = replicated;
    int64_t step = 0;
  };
  std::vector<Digit> thread_digits, slot_digits;

  static Distribution of(const ir::Fragment& fragment, int row_dimension, int column_dimension);

  [[nodiscard]] int64_t slots() const;
  /// How far the digits reach along a dimension. Past the dimension's extent lies padding.
  [[nodiscard]] int64_t span(int dimension) const;

  /// The element that `thread` holds where its slot's digits have these values.
  [[nodiscard]] ir::Exprs element(size_t rank, ir::Expr thread, const ir::Exprs& slot_values) const;

  struct Holder {
    ir::Expr thread = 0, slot = 0;
  };
  /// Of the threads that hold an element, the one that is nearest to `asking`.
  [[nodiscard]] Holder holder(std::span<const ir::Expr> indices, ir::Expr asking) const;
  /// True in one of each set of threads that hold the same.
  [[nodiscard]] ir::Expr is_first_replica(ir::Expr thread) const;
};

/// A read or a write of a tile, in a loop over `coordinates`.
struct TileAccess {
  ir::Buffer tile;
  ir::Exprs indices, coordinates;
};

/// The distribution of a loop's points that puts each on the threads that hold the element which it accesses.
/// Coordinates that the access does not step through get no digit.
Distribution points_that_follow(const Distribution& of_tile, const TileAccess& access);

/// The other way round. A thread digit that moves along a coordinate which the access does not use takes the
/// role `unused`. The variables of `unrollable` loops become slots. Gives nothing if the indices are not
/// plain sums of such variables and of coordinates, or do not reach each element just once.
std::optional<Distribution> tile_that_follows(const Distribution& of_points, const TileAccess& access,
                                              const ir::ExprSet& unrollable, int unused);

/// Gives each of the first `count` coordinates that has no digit some: idle threads first, and then slots.
Distribution completed(Distribution of_points, const ir::Exprs& coordinates, size_t count);

}  // namespace lanewise::codegen
