#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dsl/schedule/schedule.h"
#include "ir/plan/queries.h"

// What recipes may know about a stage: how its axes index what it reads. Never its name.
namespace lanewise::dsl {

using Axes = std::vector<size_t>;  // positions in Stage::axes, rising

struct Read {
  ir::Buffer buffer;
  ir::Exprs indices;
  Axes axes;                  // that it uses
  Axes contiguous;            // that step through its last dimension one element at a time
  bool in_terms = false;      // of the stage's reduction
  bool in_long_loop = false;  // of a serial reduction, so that no tile of it would fit in registers
  Axes unravelled;            // that it uses in several dimensions, as a reshape does
  int64_t elements = 1;       // of the tensor, at typical sizes

  /// Whether an index comes from data.
  [[nodiscard]] bool is_gather() const;
  /// If so, a tile of it along those axes is as large as the dimensions that they run through.
  [[nodiscard]] bool unravels(const Axes& some) const;
};

/// A stage that has one loop for each axis.
class Structure {
 public:
  Structure(const Schedule& schedule, const ir::Stage& of);

  ir::Stage stage;
  Tensor tensor;
  std::vector<Read> reads;
  Axes spatial, reduced;

  [[nodiscard]] const Loop& loop(size_t axis) const { return loops_[axis]; }
  [[nodiscard]] std::vector<Loop> loops(const Axes& axes) const;
  /// A run-time extent counts as a typical one.
  [[nodiscard]] int64_t extent(size_t axis) const { return extents_[axis]; }
  [[nodiscard]] int64_t points(const Axes& axes) const;
  [[nodiscard]] bool is_constant(const Axes& axes) const;
  /// Whether `extent` is their bound and no guess: each is constant, or lies in a class of sizes.
  [[nodiscard]] bool is_known(const Axes& axes) const;
  /// False if some extent depends on data, so that its loop can only run serially.
  [[nodiscard]] bool is_bounded() const { return is_bounded_; }

  [[nodiscard]] Axes axes_in(const ir::Expr& e) const;
  /// How far a step of the axis moves along the rows of the result.
  [[nodiscard]] int64_t stride_in_result(size_t axis) const;
  [[nodiscard]] bool is_along_result(size_t axis) const { return stride_in_result(axis) == 1; }
  /// Those that change the data in the indices of a Load.
  [[nodiscard]] Axes axes_that_gather(const ir::Expr& read) const;
  /// Whether the axis shares an index with a reduction axis, as in x[i + r].
  [[nodiscard]] bool has_window(size_t axis) const;
  /// How far a step of the axis moves along the read's last dimension.
  [[nodiscard]] int64_t stride_of(const Read& read, size_t axis) const;
  /// Whether each term holds a long reduction of its own.
  [[nodiscard]] bool has_long_terms() const;
  /// Whether the reduction is short enough to unroll, or absent.
  [[nodiscard]] bool is_local() const;
  /// The first read of a tensor that the stage does read.
  [[nodiscard]] const Read& read_of(const Tensor& operand) const;
  /// The read that touches the most memory; null if there is none.
  [[nodiscard]] const Read* dominant_read() const;
  /// Whether it is a formula whose rows cross its operand's. In a reduction's or a scan's launch, its
  /// scattered accesses would take longer than a pass of its own.
  [[nodiscard]] bool is_large_transpose() const;
  /// Elements of the stage's widest stored or streamed type in 16 bytes.
  [[nodiscard]] int64_t vector_lanes() const;
  /// A rough count of instructions for one term, or for one element if there is no reduction.
  [[nodiscard]] int64_t cost() const;

 private:
  std::vector<Loop> loops_;
  std::vector<int64_t> extents_;
  bool is_bounded_ = true;
};

/// A reduction whose terms combine two groups of reads, each of which many outputs share.
struct Contraction {
  Axes rows, columns, batch;  // `columns` has the later axis of the output
};
std::optional<Contraction> as_contraction(const Structure& structure);

/// At typical sizes.
int64_t typical_elements(const Schedule& schedule, const ir::Buffer& tensor);

/// Whether a Reduce node has too many terms to be unrolled beside others.
bool is_long(const ir::Expr& reduction);

bool contains(const Axes& axes, size_t axis);
bool intersect(const Axes& a, const Axes& b);
Axes without(Axes axes, const Axes& removed);
Axes last(const Axes& axes, size_t count);
/// The largest power of two up to `most` that divides a row length. A run-time one is taken to be aligned.
int64_t aligned_lanes(const ir::Expr& row_length, int64_t most);

std::vector<const ir::Stage*> readers_of(const Schedule& schedule, const ir::Stage& stage);
/// Whether it only gives a stored tensor another shape, so that the two can be the same memory.
bool is_free_reshape(const ir::Plan& plan, const ir::Stage& stage);
/// Whether it is such a reshape, that joins rows which `reader` crosses. Inlined, it would leave no box to
/// stage.
bool would_hide_a_transpose(const Schedule& schedule, const ir::Stage& view, const ir::Stage& reader);
/// Whether a recipe may schedule the stage.
bool is_free(const ir::Stage& stage);
/// Whether it may also move it into its readers.
bool is_movable(const Schedule& schedule, const ir::Stage& stage);

}  // namespace lanewise::dsl
