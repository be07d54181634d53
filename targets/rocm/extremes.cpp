#include "targets/rocm/extremes.h"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/Local.h>

#include "codegen/llvm/target.h"

namespace lanewise::targets::rocm {
namespace {

using llvm::IntrinsicInst;
using llvm::Value;

/// The values that a run has taken stay in registers until it ends.
constexpr size_t longest_run = 17;

IntrinsicInst* as_extreme(Value* value) {
  auto* call = llvm::dyn_cast<IntrinsicInst>(value);
  const bool is_extreme = call != nullptr && (call->getIntrinsicID() == llvm::Intrinsic::maximum ||
                                              call->getIntrinsicID() == llvm::Intrinsic::minimum);
  return is_extreme && call->getType()->isFloatTy() ? call : nullptr;
}

Value* extreme_of(IntrinsicInst& last, const codegen::Values& values) {
  codegen::Builder builder(&last);
  Value* has_nan = builder.CreateFCmpUNO(values.front(), values.back());
  for (size_t n = 1; n + 1 < values.size(); n += 2)
    has_nan = builder.CreateOr(has_nan, builder.CreateFCmpUNO(values[n], values[n + 1]));
  const auto step =
      last.getIntrinsicID() == llvm::Intrinsic::maximum ? llvm::Intrinsic::maxnum : llvm::Intrinsic::minnum;
  llvm::FastMathFlags ignores_nan;
  ignores_nan.setNoNaNs();
  Value* extreme = values[0];
  for (Value* value : llvm::drop_begin(values))
    extreme = builder.CreateBinaryIntrinsic(step, extreme, value, ignores_nan);
  return builder.CreateSelect(has_nan, llvm::ConstantFP::getQNaN(last.getType()), extreme);
}

}  // namespace

void shorten_extremes(llvm::BasicBlock& block) {
  llvm::DenseMap<Value*, codegen::Values> runs;  // the values that each unfinished one has taken
  llvm::SmallVector<llvm::WeakTrackingVH> unused;
  for (llvm::Instruction& instruction : block) {
    IntrinsicInst* step = as_extreme(&instruction);
    if (step == nullptr) continue;
    codegen::Values values;
    for (Value* operand : step->args())
      llvm::append_range(values, runs.contains(operand) ? runs[operand] : codegen::Values{operand});
    const IntrinsicInst* next = step->hasOneUse() ? as_extreme(step->user_back()) : nullptr;
    if (next != nullptr && next->getParent() == &block && next->getIntrinsicID() == step->getIntrinsicID() &&
        values.size() < longest_run) {
      runs[step] = std::move(values);
    } else if (values.size() > 2) {
      step->replaceAllUsesWith(extreme_of(*step, values));
      unused.emplace_back(step);
    }
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(unused);
}

}  // namespace lanewise::targets::rocm
