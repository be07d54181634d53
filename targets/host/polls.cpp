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

/// Calls the driver's Poll, if it has set one. It saves every register, or the loops around a call would keep
/// their sums in memory.
llvm::Function* poll_function(llvm::Module& module) {
  constexpr const char* name = "lanewise.call_poll";
  if (llvm::Function* existing = module.getFunction(name)) return existing;
  llvm::LLVMContext& context = module.getContext();
  codegen::Builder b(context);
  auto* type = llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy()}, false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  function->setCallingConv(llvm::CallingConv::PreserveAll);
  function->setDoesNotThrow();
  llvm::GlobalVariable* variable = module.getOrInsertGlobal(poll_name, b.getPtrTy());
  variable->setInitializer(llvm::Constant::getNullValue(b.getPtrTy()));

  b.SetInsertPoint(llvm::BasicBlock::Create(context, "", function));
  auto* call = llvm::BasicBlock::Create(context, "call", function);
  auto* done = llvm::BasicBlock::Create(context, "done", function);
  llvm::Value* poll = b.CreateLoad(b.getPtrTy(), variable);
  b.CreateCondBr(b.CreateIsNull(poll), done, call);
  b.SetInsertPoint(call);
  b.CreateCall(type, poll, {function->getArg(0)});
  b.CreateBr(done);
  b.SetInsertPoint(done);
  b.CreateRetVoid();
  return function;
}

}  // namespace

Polls::Polls(codegen::Builder& builder, llvm::Value* thread)
    : builder_(builder), thread_(thread), trips_left_(codegen::stack_slot(builder, builder.getInt64Ty())) {
  builder_.CreateStore(builder_.getInt64(trips_between_polls), trips_left_);
}

void Polls::begin_trip(const ir::For& loop) {
  if (most_trips(loop) < long_trips) return;
  const int64_t inner = most_trips(loop.body);  // which count for themselves, if they are long
  llvm::Value* left = builder_.CreateSub(builder_.CreateLoad(builder_.getInt64Ty(), trips_left_),
                                         builder_.getInt64(1 + inner % long_trips));
  builder_.CreateStore(left, trips_left_);

  llvm::Function* kernel = builder_.GetInsertBlock()->getParent();
  llvm::LLVMContext& context = kernel->getContext();
  auto* due = llvm::BasicBlock::Create(context, "poll", kernel);
  auto* after = llvm::BasicBlock::Create(context, "polled", kernel);
  builder_.CreateCondBr(builder_.CreateIsNeg(left), due, after,
                        llvm::MDBuilder(context).createUnlikelyBranchWeights());
  builder_.SetInsertPoint(due);
  builder_.CreateStore(builder_.getInt64(trips_between_polls), trips_left_);
  llvm::Function* poll = poll_function(*kernel->getParent());
  builder_.CreateCall(poll, {thread_})->setCallingConv(poll->getCallingConv());
  builder_.CreateBr(after);
  builder_.SetInsertPoint(after);
}

void Polls::finish() {
  llvm::DominatorTree dominators(*trips_left_->getFunction());
  llvm::PromoteMemToReg(trips_left_, dominators);
}

}  // namespace lanewise::targets::host
