#pragma once

#include <optional>
#include <string>

#include "ir/bounds.h"
#include "ir/stmt.h"
#include "ir/visit.h"

namespace lanewise::ir {

/// A part of a tensor, and where it is kept.
struct Region {
  Exprs positions;  // a variable for each dimension, which runs over the region
  Exprs indices;    // the element of the tensor at that position
  Exprs slots;      // and its place in the tile

  [[nodiscard]] Exprs extents() const;
};

/// The elements of one tensor that a loop body touches.
class Footprint {
 public:
  struct Request {
    Buffer tensor;
    std::vector<Exprs> accesses;
    Varies varies;
    std::optional<size_t> whole_dimension;  // is kept entirely, whatever is touched
  };

  /// A bounding box. With `aligned`, its rows start and end on 16-byte boundaries of the tensor where they
  /// can. Throws Refusal if it has no constant size.
  static Footprint box(const Request& request, bool aligned);
  /// One entry for each distinct index, so that slots become constants once the loops are unrolled.
  /// Gives nothing if they are too many. Throws Refusal if they depend on data or on run-time sizes.
  static std::optional<Footprint> entries(const Request& request);

  /// Where one loop walks several dimensions of `entries`, as a fused one does, keeps only the combinations
  /// that it reaches, along the last of them. Such a tile cannot slide.
  void join_dimensions(const Request& request);

  [[nodiscard]] Exprs shape() const;
  /// The place in the tile of one of the request's accesses, and whether the tile has it.
  [[nodiscard]] std::pair<Exprs, Expr> locate(std::span<const Expr> indices) const;
  /// What has to be computed on each trip.
  [[nodiscard]] Region fresh() const;

  /// Keeps what one trip of the loop over `var` shares with the next. Returns the trips that fill the tile.
  int64_t slide(const Expr& var);
  /// Readies a sliding tile for its next fill: registers move along, and a ring may need a barrier.
  [[nodiscard]] Stmt carry(const Buffer& tile, const std::function<Exprs(Exprs)>& arrange) const;

 private:
  struct Dimension {
    Expr base;  // of a box
    int64_t extent = 0;
    bool may_miss = false;  // the box is the tensor's own extent, and an index may lie outside it
    Exprs entries;          // of a register tile
    Substitution slots;     // the slot of each index that was asked for

    Expr rotation = 0;                              // of a sliding box
    std::vector<int64_t> fresh;                     // slots, if it slides
    std::vector<std::pair<int64_t, int64_t>> kept;  // (to, from) slots, in a safe order
  };

  /// The indices along the joined dimensions as one expression, of `which_`.
  [[nodiscard]] Expr combination_of(std::span<const Expr> indices) const;
  static int64_t slide_box(Dimension& dimension, const Expr& var, int64_t step);
  static int64_t slide_entries(Dimension& dimension, int64_t step);

  std::string tensor_;
  std::vector<Dimension> dimensions_;
  std::vector<size_t> joined_;  // the last has a slot for each combination, and the others a single one
  Expr which_;
};

/// Loops over `positions` around `body`, unrolled.
Stmt unrolled_loops(const Exprs& positions, Stmt body);

}  // namespace lanewise::ir
