#pragma once

#include "codegen/lower/passes.h"

namespace lanewise::codegen {

/// A launch's code, divided between the threads that work and the one that keeps TMA's rings filled.
struct Roles {
  ir::Stmt consumers, producer;
  ir::Stmts mbarrier_setup, count_setup;
};

/// Moves each of TMA's fills to the producer, inside copies of the loops around it. Both roles meet the rings
/// in the same order, so neither can wait for the other for ever. Adds the rings' tiles to `rings`.
Roles divide_into_roles(ir::Launch& launch, const Machine& machine, std::vector<ir::Buffer>& rings);

/// The whole launch again: the set-up, and then a branch on the warpgroup.
ir::Stmt join_roles(const Roles& roles, const ir::Launch& launch, const ProducerWarpgroup& producer,
                    const Machine& machine);

}  // namespace lanewise::codegen
