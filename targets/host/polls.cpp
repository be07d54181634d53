#include "targets/host/polls.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <algorithm>

#include "ir/visit.h"
#include "targets/host/driver/abi.h"

namespace lanewise::targets::host {
namespace {

constexpr int64_t trips_between_polls = 1 << 16;
constexpr int64_t long_trips = 1 << 12;  // a nest of loops with fewer is left as it is

int64_t most_trips(const ir::Stmt& s);

/// Of a loop and the loops in it, up to `long_trips`.
int64_t most_trips(const ir::For& loop) {
  const int64_t extent = std::clamp<int64_t>(loop.extent->range.high, 0, long_trips);
  return std::min(extent * std::max<int64_t>(most_trips(loop.body), 1), long_trips);
}

int64_t most_trips(const ir::Stmt& s) {
  if (const auto* loop = ir::as<ir::For>(s)) return most_trips(*loop);
  int64_t trips = 0;
  for (const ir::Stmt& child : ir::children_of(s)) trips += most_trips(child);
  return std::min(trips, long_trips);
}

}  // namespace

Polls::Polls(codegen::Builder& builder, llvm::Value* thread)
    : builder_(builder), thread_(thread), trips_left_(codegen::stack_slot(builder, builder.getInt64Ty())) {
  builder_.CreateStore(builder_.getInt64(trips_between_polls), trips_left_);
}

void Polls::end_trip(const ir::For& loop) {
  if (most_trips(loop) < long_trips) return;
  const int64_t inner = most_trips(loop.body);  // which count for themselves, if they are long
  llvm::Value* left = builder_.CreateSub(builder_.CreateLoad(builder_.getInt64Ty(), trips_left_),
                                         builder_.getInt64(1 + inner % long_trips));
  builder_.CreateStore(left, trips_left_);

  llvm::Function* kernel = builder_.GetInsertBlock()->getParent();
  llvm::LLVMContext& context = kernel->getContext();
  auto* due = llvm::BasicBlock::Create(context, "poll_due", kernel);
  auto* call = llvm::BasicBlock::Create(context, "poll", kernel);
  auto* after = llvm::BasicBlock::Create(context, "polled", kernel);
  builder_.CreateCondBr(builder_.CreateIsNeg(left), due, after,
                        llvm::MDBuilder(context).createUnlikelyBranchWeights());

  builder_.SetInsertPoint(due);
  builder_.CreateStore(builder_.getInt64(trips_between_polls), trips_left_);
  llvm::GlobalVariable* variable = kernel->getParent()->getOrInsertGlobal(poll_name, builder_.getPtrTy());
  variable->setInitializer(llvm::Constant::getNullValue(builder_.getPtrTy()));
  llvm::Value* poll = builder_.CreateLoad(builder_.getPtrTy(), variable);
  builder_.CreateCondBr(builder_.CreateIsNull(poll), after, call);

  builder_.SetInsertPoint(call);
  builder_.CreateCall(llvm::FunctionType::get(builder_.getVoidTy(), {builder_.getPtrTy()}, false), poll,
                      {thread_});
  builder_.CreateBr(after);
  builder_.SetInsertPoint(after);
}

void Polls::finish() {
  llvm::DominatorTree dominators(*trips_left_->getFunction());
  llvm::PromoteMemToReg(trips_left_, dominators);
}

}  // namespace lanewise::targets::host
