#pragma once

#include <optional>

#include "ir/machine.h"
#include "ir/program.h"

namespace lanewise::codegen {

/// How the threads get their elements of a fill to its tile, where TMA does not.
enum class Transport : uint8_t {
  async_copy,  // each thread starts its own part with cp.async
  registers,   // each thread loads its part early, and stores it late
  direct,      // too long for registers, so it is loaded and stored in one go
};

/// A Produce that can run ahead of its readers: TMA's copies, or one Store in loops of constant extent.
struct Fill {
  ir::Buffer tile;
  std::vector<ir::TmaCopy> tma_copies;
  std::vector<ir::For> loops;
  ir::Store store;

  static std::optional<Fill> of(const ir::Stmt& s);

  /// The fastest that can carry it to a ring of that many buffers. If that is not cp.async on a machine which
  /// has it, says why in `fall_backs`.
  [[nodiscard]] Transport transport(int buffers, const Machine& machine,
                                    std::vector<ir::FallBack>& fall_backs) const;

  /// `body` in the fill's loops.
  [[nodiscard]] ir::Stmt around(ir::Stmt body) const;
  /// Registers that can hold what a thread moves in one fill.
  [[nodiscard]] ir::Expr make_staging() const;
  [[nodiscard]] ir::Stmt load_into(const ir::Expr& staging) const;
  [[nodiscard]] ir::Stmt store_from(const ir::Expr& value) const;
};

}  // namespace lanewise::codegen
