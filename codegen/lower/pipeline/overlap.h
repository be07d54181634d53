#pragma once

#include "codegen/lower/pipeline/warp_specialisation.h"

namespace lanewise::codegen {

/// A statement of the consumers, or a wgmma from its fence to its wait, with the slots that it takes and
/// frees.
struct ConsumerStep {
  ir::Stmt acquire, work, release;
  ir::Stmt producer;          // what that role does for it
  bool keeps_slot = false;    // one is still held after it
  ir::Buffer overlapped_for;  // the tile, if it is a wgmma of a stage that the schedule overlaps
};

/// The loop of each role, for a body of which one step is overlapped. Warpgroups take turns to start their
/// products, so that one's run while the others do the rest. If the body ends in another product, each trip
/// starts its first together with the last of the trip before.
std::pair<ir::Stmt, ir::Stmt> overlap(const ir::For& loop, const std::vector<ConsumerStep>& steps,
                                      ir::Launch& launch, Roles& roles);

}  // namespace lanewise::codegen
