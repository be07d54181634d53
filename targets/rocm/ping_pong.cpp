#include "targets/rocm/ping_pong.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/LoopIterator.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "codegen/llvm/target.h"

namespace lanewise::targets::rocm {
namespace {

using llvm::Instruction;
using Block = std::array<uint32_t, 3>;
using namespace llvm::Intrinsic;  // NOLINT(google-build-using-namespace): ours all begin with amdgcn_

constexpr int half_of_block = 256, lds_space = 3;
/// All of a trip's operands are in registers at once.
constexpr uint64_t most_operand_bits = 64 * 32;

bool calls(const llvm::Value* value, ID intrinsic) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  return call != nullptr && call->getIntrinsicID() == intrinsic;
}

bool touches_lds(const Instruction& instruction) {
  return instruction.mayReadOrWriteMemory() &&
         llvm::any_of(instruction.operands(), [](const llvm::Value* operand) {
           return operand->getType()->isPointerTy() &&
                  operand->getType()->getPointerAddressSpace() == lds_space;
         });
}

struct Trip {
  std::vector<Instruction*> products;
  Instruction *barrier = nullptr, *end = nullptr;
  uint64_t operand_bits = 0;
};

/// The trips in the loop's body, each of which a fence ends. None unless all have the wanted form.
std::vector<Trip> trips_of(llvm::Loop& loop, const llvm::LoopInfo& loops,
                           const llvm::DominatorTree& dominators) {
  if (!loop.isInnermost() || !loop.getLoopLatch() || !loop.getLoopPreheader() ||
      loop.getExitingBlock() != loop.getLoopLatch())
    return {};
  const auto reads_sum_late = [&](const llvm::User* user) {
    const llvm::BasicBlock* block = llvm::cast<Instruction>(user)->getParent();
    return is_mfma(user) || !loop.contains(block) ||
           (llvm::isa<llvm::PHINode>(user) && block == loop.getHeader());
  };
  std::vector<Trip> trips;
  Trip trip;
  llvm::LoopBlocksRPO blocks(&loop);
  blocks.perform(&loops);
  for (llvm::BasicBlock* block : blocks) {
    const bool always_runs = dominators.dominates(block, loop.getLoopLatch());
    for (Instruction& instruction : *block) {
      if (is_mfma(&instruction)) {
        if (!always_runs || !llvm::all_of(instruction.users(), reads_sum_late)) return {};
        trip.products.push_back(&instruction);
      } else if (calls(&instruction, amdgcn_s_barrier)) {
        if (!always_runs || trip.barrier) return {};
        trip.barrier = &instruction;
      } else if (touches_lds(instruction)) {
        if (trip.barrier) return {};
        trip.operand_bits += instruction.getType()->getPrimitiveSizeInBits();
      } else if (is_schedule_fence(&instruction) && trip.barrier) {
        if (!always_runs || trip.products.empty() || trip.operand_bits > most_operand_bits) return {};
        trip.end = &instruction;
        trips.push_back(std::exchange(trip, {}));
      }
    }
  }
  const bool is_whole = trip.products.empty() && !trip.barrier && trip.operand_bits == 0;
  return is_whole ? trips : std::vector<Trip>{};
}

void fence(codegen::Builder& builder) {
  builder.CreateIntrinsic(amdgcn_sched_barrier, {builder.getInt32(0)});
}

void divide(const Trip& trip) {
  codegen::Builder builder(trip.barrier->getNextNode());
  fence(builder);
  for (Instruction* product : trip.products) product->moveBefore(trip.end->getIterator());
  builder.SetInsertPoint(trip.end);
  fence(builder);
  builder.CreateIntrinsic(amdgcn_s_barrier, {});
}

/// One half of the waves meets a barrier more here.
void add_barrier(Instruction* before, const Block& block, bool for_second_half) {
  codegen::Builder builder(before);
  llvm::Value* thread = builder.getInt32(0);
  for (size_t d = block.size(); d-- > 0;) {
    if (block[d] == 1) continue;
    llvm::Value* id = builder.CreateIntrinsic(
        std::array{amdgcn_workitem_id_x, amdgcn_workitem_id_y, amdgcn_workitem_id_z}[d], {});
    thread = builder.CreateAdd(builder.CreateMul(thread, builder.getInt32(block[d])), id);
  }
  llvm::Value* first_of_wave = builder.CreateIntrinsic(amdgcn_readfirstlane, {thread->getType()}, {thread});
  llvm::Value* waits = builder.CreateICmp(for_second_half ? llvm::CmpInst::ICMP_UGE : llvm::CmpInst::ICMP_ULT,
                                          first_of_wave, builder.getInt32(half_of_block));
  builder.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(waits, before, false));
  builder.CreateIntrinsic(amdgcn_s_barrier, {});
}

}  // namespace

bool is_mfma(const llvm::Value* value) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  return call != nullptr && call->getCalledFunction()->getName().starts_with("llvm.amdgcn.mfma.");
}

bool is_schedule_fence(const llvm::Value* value) { return calls(value, amdgcn_sched_barrier); }

void ping_pong(llvm::Function& kernel) {
  const llvm::MDNode* extents = kernel.getMetadata("reqd_work_group_size");
  Block block = {};
  for (size_t d = 0; extents != nullptr && d < block.size(); ++d)
    block[d] = llvm::mdconst::extract<llvm::ConstantInt>(extents->getOperand(d))->getZExtValue();
  if (block[0] * block[1] * block[2] != 2 * half_of_block) return;
  const llvm::DominatorTree dominators(kernel);
  const llvm::LoopInfo loops(dominators);
  std::vector<std::array<llvm::BasicBlock*, 3>> staggered;
  for (llvm::Loop* loop : loops.getLoopsInPreorder()) {
    const std::vector<Trip> trips = trips_of(*loop, loops, dominators);
    for (const Trip& trip : trips) divide(trip);
    if (!trips.empty())
      staggered.push_back({loop->getLoopPreheader(), loop->getLoopLatch(), loop->getExitBlock()});
  }
  for (const auto [before, latch, after] : staggered) {
    add_barrier(llvm::SplitEdge(latch, after)->getTerminator(), block, false);
    add_barrier(before->getTerminator(), block, true);
  }
}

}  // namespace lanewise::targets::rocm
