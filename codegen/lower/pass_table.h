#pragma once

#include <span>
#include <string_view>

#include "codegen/lower/passes.h"

namespace lanewise::codegen {

struct PlanPass {
  std::string_view name;
  ir::Plan (*run)(ir::Plan plan, const Machine& machine, const ir::Assumptions& assumptions,
                  const SizeFacts& sizes);
};

/// One launch on its way through the passes. The code is in `launch.body`.
struct LaunchLowering {
  const Machine& machine;
  const ir::Assumptions& assumptions;
  const ir::PlanIndex& plan;
  const ir::Stage& stage;
  const StorageMap& tensors;
  ir::Nest nest;
  ir::Launch launch;

  // What one pass leaves for a later one.
  std::vector<ir::Buffer> rings;
  std::optional<ProducerWarpgroup> producer;
  ir::Stmt rolled;  // the code before `unroll`
  StorageMap tiles;
  ir::Exprs conditions;  // that the sizes must meet
};

struct LaunchPass {
  std::string_view name;
  void (*run)(LaunchLowering& lowering);
};

std::span<const PlanPass> plan_passes();
std::span<const LaunchPass> launch_passes();

}  // namespace lanewise::codegen
