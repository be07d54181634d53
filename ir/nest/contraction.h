#pragma once

#include "ir/nest/builder.h"
#include "ir/nest/factors.h"

// Recognises the loops of tensorize as a product of matrices. Throws Refusal with the first mismatch.
namespace lanewise::ir {

/// Checks the loops of a stage that a wave or a warpgroup runs together, and gives the launch those threads.
/// Returns the position from which they share its loops: the tensorized one, if it has one.
size_t claim_waves(NestBuilder& builder, const Stage& stage, std::span<const LoopInstance> loops);

/// Three bf16, largest first, that add up to the f32 `x`. An infinity or a NaN goes in the last, which meets
/// only the other factor's first: so it is multiplied once, by a number with that factor's sign.
Exprs split_in_three(const Expr& x);
Expr is_finite(const Expr& x);
/// Whether only one factor was split so. A piece may be zero where the whole is not, and then meet an
/// infinity.
inline bool has_pieces_on_one_side(const Mma& mma) { return mma.a.size() == 3; }

class Contraction {
 public:
  /// Where a value must be masked: outside that, no term counts, and the value may not be zero.
  using MaskOf = std::function<Expr(const Expr& value)>;

  /// `term` is added to the result at `place`.
  Contraction(const Stage& stage, std::span<const LoopInstance> loops, Scope scope, const Expr& term,
              const MaskOf& mask_of, const Exprs& place);

  /// The row and the column. Columns run along the result's last dimension.
  [[nodiscard]] Exprs coordinates() const { return {mma_.m, mma_.n}; }
  /// `e`, with those two in terms of the loops.
  [[nodiscard]] Expr in_loops(const Expr& e) const;
  /// `is_whole`: it is all that the accumulator takes in.
  [[nodiscard]] Stmt multiply(const Expr& accumulator, bool is_whole) const;
  /// `stores`, for each row and column, done by the thread that holds that element of the accumulator.
  [[nodiscard]] Stmt spread(const Stmt& stores) const;

 private:
  [[noreturn]] void refuse(const std::string& reason) const;
  void add_products(const Expr& term);
  void mask_operands(const Expr& counts, const MaskOf& mask_of, DType type);
  [[nodiscard]] Exprs pieces_of(const Expr& factor) const;
  [[nodiscard]] Exprs depth_variables() const;
  void guard_scale(const Expr& counts);
  void sort_loops(const Exprs& place);
  Expr join(const Exprs& vars, const char* name);

  const Stage& stage_;
  std::span<const LoopInstance> loops_;
  Mma mma_;
  Expr scale_;                      // of all the terms under the loops, if they have one
  Expr has_terms_ = boolean(true);  // where it applies
  Substitution joined_, parted_;    // from the loops to m, n and k, and back
};

}  // namespace lanewise::ir
