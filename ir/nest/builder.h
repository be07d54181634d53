#pragma once

#include "ir/nest/footprint.h"
#include "ir/nest/nest.h"
#include "ir/plan/cooperation.h"
#include "ir/plan/iteration.h"

// What the parts of build_nest share. Nests grow from the inside out, so that when a tile is placed at a
// loop, the statements that read it already exist and its footprint can be read off them.
namespace lanewise::ir {

struct NestBuilder {
  const PlanIndex& plan;
  const Stage& root;
  int wave_size;
  Cooperation cooperation;
  Nest nest;  // its thread ids are open-ended until the block's size is known

  [[nodiscard]] bool is_thread_variable(const Expr& var) const;
  /// The threads that run the stage's innermost loops together.
  [[nodiscard]] Scope scope_of(const Stage& stage) const;
  /// Whether `buffer` is a tensor that stays as it is for the whole launch, and that any thread may read.
  [[nodiscard]] bool is_read_only(const Buffer& buffer) const;
};

/// Where a stage's results go.
struct Destination {
  Region region;
  std::vector<Buffer> buffers;  // one for each result
};

/// stage_nest.cpp: the loops and statements of one stage.
Stmt build_stage(NestBuilder& builder, const Stage& stage, const Destination& destination);

/// attach.cpp: the loop itself, with the tiles that are attached to it filled ahead of `body`.
Stmt build_loop(NestBuilder& builder, const LoopInstance& loop, const Expr& extent, const Stmt& body);

}  // namespace lanewise::ir
