#pragma once

#include "codegen/lower/pipeline/fill.h"
#include "ir/program.h"

namespace lanewise::codegen {

/// Tiles that TMA fills together. Each slot has an mbarrier that says it is full, and one that says it is
/// free.
///
/// The producer and each consumer count the fills that they have passed in a register of their own. So the
/// ring runs on from one run of its loop into the next, however many trips each has.
class MbarrierRing {
 public:
  /// With `threads_read`, each thread frees a slot; otherwise the first lane of each wave does.
  MbarrierRing(std::vector<Fill> fills, int buffers, const ir::Launch& launch, bool threads_read);

  [[nodiscard]] const std::vector<ir::Buffer>& stacks() const { return stacks_; }
  [[nodiscard]] ir::Stmt initialise_mbarriers() const;
  [[nodiscard]] ir::Stmt initialise_count() const;

  /// The producer's part: waits for a free slot, and starts its copies.
  [[nodiscard]] ir::Stmt fill_next() const;

  // A consumer's parts, in one Block and in this order.
  [[nodiscard]] ir::Stmt acquire() const;
  /// `s`, with its accesses to the tiles sent to the slot that was acquired.
  [[nodiscard]] ir::Stmt in_slot(ir::Stmt s) const;
  /// Frees that slot, or the one before it.
  [[nodiscard]] ir::Stmt release(bool previous = false) const;
  [[nodiscard]] ir::Stmt advance() const;

  /// After `advance`, and in any Block.
  [[nodiscard]] ir::Stmt release_last() const;

 private:
  [[nodiscard]] ir::Stmt read_count() const;
  [[nodiscard]] ir::Expr full(const ir::Expr& count) const;
  [[nodiscard]] ir::Expr free(const ir::Expr& count) const;

  std::vector<Fill> fills_;
  int buffers_;
  int64_t readers_;  // the arrivals that free a slot
  ir::Expr is_reader_;
  bool is_multicast_ = false;
  std::vector<ir::Buffer> stacks_;  // one for each fill
  ir::Buffer mbarriers_, counter_;
  ir::Expr count_;  // modulo two rounds, which is all that a slot and a phase need
};

}  // namespace lanewise::codegen
