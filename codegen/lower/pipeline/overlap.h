#pragma once

#include "ir/program.h"

namespace lanewise::codegen {

/// A statement of the consumers, or wgmmas from their fence to their wait, with the slots that it takes and
/// frees.
struct ConsumerStep {
  ir::Stmt acquire, work, release;
  ir::Stmt producer;          // what that role does for it
  bool keeps_slot = false;    // one is still held after it
  ir::Buffer overlapped_for;  // the tile, if it is a wgmma of a stage that the schedule overlaps
};

/// The loop of each role, for a body with overlapped steps. Those all start before any is waited for. If the
/// body ends in another product, and registers allow, they start together with that of the trip before.
std::pair<ir::Stmt, ir::Stmt> overlap(const ir::For& loop, const std::vector<ConsumerStep>& steps,
                                      std::vector<ir::FallBack>& fall_backs);

}  // namespace lanewise::codegen
