#include "targets/cuda/fixups.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

#include "codegen/llvm/builder.h"

namespace lanewise::targets::cuda {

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
