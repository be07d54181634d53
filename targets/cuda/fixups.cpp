#include "targets/cuda/fixups.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "codegen/llvm/builder.h"
#include "ir/support/wide_block.h"

namespace lanewise::targets::cuda {

using llvm::Value;

void read_across_parts(llvm::Function& kernel, const ir::Launch& launch, Value* shared) {
  constexpr unsigned shared_space = 3;
  codegen::Builder builder(kernel.getContext());
  const std::vector<ir::Buffer> buffers = ir::buffers_in(launch, Space::shared);
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    builder.SetInsertPoint(&instruction);
    if (llvm::isa<llvm::ReturnInst>(instruction)) {
      builder.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cluster_arrive_relaxed_aligned, {});
      builder.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cluster_wait_aligned, {});
    }
    auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    if (load == nullptr || load->getPointerAddressSpace() != shared_space) continue;
    Value* offset = builder.CreateSub(builder.CreatePtrToInt(load->getPointerOperand(), builder.getInt32Ty()),
                                      builder.CreatePtrToInt(shared, builder.getInt32Ty()));
    // The buffers lie end to end, and each has one element for each wave, in order.
    Value* part = builder.getInt32(0);
    uint32_t start = 0;
    for (const ir::Buffer& buffer : buffers) {
      const auto bytes = static_cast<uint32_t>(ir::bytes_of(buffer));
      Value* inside = builder.CreateUDiv(builder.CreateSub(offset, builder.getInt32(start)),
                                         builder.getInt32(bytes / ir::wide_block::parts));
      part = builder.CreateSelect(builder.CreateICmpUGE(offset, builder.getInt32(start)), inside, part);
      start += bytes;
    }
    load->setOperand(llvm::LoadInst::getPointerOperandIndex(),
                     builder.CreateIntrinsic(llvm::Intrinsic::nvvm_mapa_shared_cluster,
                                             {load->getPointerOperand(), part}));
  }
}

void avoid_packed_integers(llvm::Function& kernel) {
  codegen::Builder builder(kernel.getContext());
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(kernel))) {
    auto* type = llvm::dyn_cast<llvm::FixedVectorType>(instruction.getType());
    const auto* extreme = llvm::dyn_cast<llvm::MinMaxIntrinsic>(&instruction);
    const bool adds = instruction.getOpcode() == llvm::Instruction::Add ||
                      instruction.getOpcode() == llvm::Instruction::Sub;
    if (type == nullptr || type->getScalarSizeInBits() > 16 || (!adds && extreme == nullptr)) continue;
    builder.SetInsertPoint(&instruction);
    const auto on_scalars = [&](const codegen::Values& pair) {
      return adds ? builder.CreateBinOp(llvm::cast<llvm::BinaryOperator>(instruction).getOpcode(), pair[0],
                                        pair[1])
                  : builder.CreateBinaryIntrinsic(extreme->getIntrinsicID(), pair[0], pair[1]);
    };
    instruction.replaceAllUsesWith(
        codegen::lane_by_lane(builder, {instruction.getOperand(0), instruction.getOperand(1)}, on_scalars));
    instruction.eraseFromParent();
  }
}

}  // namespace lanewise::targets::cuda
