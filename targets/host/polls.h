#pragma once

#include "codegen/llvm/builder.h"
#include "ir/stmt.h"

namespace lanewise::targets::host {

/// Has one kernel's long loops call the driver's Poll, so that even a single thread can be interrupted.
class Polls {
 public:
  /// The builder is at the start of the kernel.
  Polls(codegen::Builder& builder, llvm::Value* thread);

  void begin_trip(const ir::For& loop);
  /// Once the kernel is complete, moves the count into a register.
  void finish();

 private:
  codegen::Builder& builder_;
  llvm::Value* thread_;
  llvm::AllocaInst* trips_left_;  // until the next poll
};

}  // namespace lanewise::targets::host
