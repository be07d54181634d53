#pragma once

#include "codegen/lower/matrix/distribute_tiles.h"
#include "ir/nest/nest.h"

namespace lanewise::codegen {

ir::Buffer make_registers(const std::string& name, const std::string& tensor, DType type,
                          const ir::Expr& count);

/// One thread's share of a Distribution's points, as loops over its slots.
struct Slots {
  ir::Exprs digits;  // a variable for each, lowest first
  ir::Expr number;   // of the slot
  ir::Exprs point;   // in terms of those and of the thread's ids. It may lie in the padding.
  /// The same in terms of the bits of the thread's number, where every quotient and remainder is exact.
  ir::Exprs point_by_bits;

  /// `body` for each slot.
  [[nodiscard]] ir::Stmt loops(const ir::Stmt& body, bool lowest_is_vector) const;
};

/// Keeps distributed tiles in the registers of their threads, and converts between distributions.
class RegisterTiles {
 public:
  RegisterTiles(const Distributions& distributions, const ir::Nest& nest, int wave_size);

  /// A thread's number in its wave or warpgroup.
  [[nodiscard]] ir::Expr thread(ir::Scope scope) const;
  [[nodiscard]] Slots slots_of(const Distribution& points, size_t rank, ir::Scope scope);
  /// Says that the loop over `var` will be unrolled.
  void allow_in_slots(const ir::Expr& var) { slot_digits_.insert(var); }
  ir::Buffer registers_of(const ir::Buffer& tile);

  /// `body`, with its accesses to distributed tiles sent to registers. `at` gives its coordinates as
  /// Slots::point_by_bits does. An element that another lane holds comes by shuffles, which precede the body.
  ir::Stmt in_registers(const ir::Stmt& body, const ir::Substitution& at, ir::Scope scope);

  /// The tiles with a read that shuffles cannot serve, which `in_registers` left as it was.
  [[nodiscard]] const std::vector<ir::Buffer>& unreachable() const { return unreachable_; }

 private:
  [[nodiscard]] ir::Expr thread_by_bits(ir::Scope scope) const;
  [[nodiscard]] Distribution::Holder holder_of(const ir::Buffer& tile, std::span<const ir::Expr> indices,
                                               const ir::Substitution& at, ir::Scope scope) const;
  /// Undefined if the element is out of reach.
  ir::Expr fetch(const ir::Expr& read, const ir::Substitution& at, ir::Scope scope,
                 const ir::Exprs& inner_loops, ir::Stmts& shuffles);
  ir::Expr select_by_bits(const ir::Buffer& registers, const ir::Expr& slot, const ir::Expr& lane,
                          ir::Stmts& shuffles) const;

  const Distributions& distributions_;
  ir::Expr lane_, wave_;
  int wave_size_;
  ir::Exprs bits_;  // of a thread's number in its warpgroup, lowest first
  ir::Substitution bits_by_ids_;
  ir::ExprSet slot_digits_;
  std::unordered_map<ir::Buffer, ir::Buffer> registers_;
  std::vector<ir::Buffer> unreachable_;
};

}  // namespace lanewise::codegen
