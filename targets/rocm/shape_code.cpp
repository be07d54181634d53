#include "targets/rocm/shape_code.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/PatternMatch.h>

#include "codegen/llvm/target.h"
#include "targets/rocm/buffers.h"
#include "targets/rocm/extremes.h"
#include "targets/rocm/ping_pong.h"
#include "targets/rocm/whole_words.h"

namespace lanewise::targets::rocm {
namespace {

using llvm::Value;
namespace pattern = llvm::PatternMatch;

/// That no store changes a read-only array, in a form that does not depend on tracing pointers.
void note_independence(llvm::Instruction& access, const Value& array) {
  llvm::MDBuilder metadata(access.getContext());
  llvm::MDNode* scope = metadata.createAliasScope("inputs", metadata.createAliasScopeDomain("lanewise"));
  llvm::MDNode* inputs = llvm::MDNode::get(access.getContext(), scope);
  const auto* argument = llvm::dyn_cast<llvm::Argument>(&array);
  if (llvm::isa<llvm::StoreInst>(access)) {
    access.setMetadata(llvm::LLVMContext::MD_noalias, inputs);
  } else if (argument && argument->hasNoAliasAttr() && argument->onlyReadsMemory()) {
    access.setMetadata(llvm::LLVMContext::MD_alias_scope, inputs);
  }
}

/// A buffer load adds a scalar offset of its own, so rows that lie far apart need no address arithmetic.
bool load_from_buffer(codegen::Builder& builder, llvm::Instruction& access, const codegen::Address& address) {
  constexpr int64_t immediates = 4096, farthest = 1 << 30;
  const auto* load = llvm::dyn_cast<llvm::LoadInst>(&access);
  if (load == nullptr || !load->isSimple() || load->getAlign() < 4 ||
      load->getType()->getPrimitiveSizeInBits() < 32 || address.constant < 0 || address.constant >= farthest)
    return false;
  const auto immediate = static_cast<uint32_t>(address.constant % immediates);
  access.replaceAllUsesWith(buffer_load(builder, access.getType(), address.base,
                                        builder.CreateNUWAdd(address.offset, builder.getInt32(immediate)),
                                        address.constant - immediate));
  access.eraseFromParent();
  return true;
}

/// Hoisting reorders the steps of an address, and instructions are selected one block at a time. So this adds
/// the 32-bit offset to the scalar base again, beside the access. The freezes keep later passes from mixing
/// the two.
void keep_scalar_base(llvm::Instruction& access, bool prefers_buffer) {
  Value* pointer = llvm::getLoadStorePointerOperand(&access);
  if (!pointer || pointer->getType()->getPointerAddressSpace() != 1) return;
  codegen::Address address{.base = pointer};
  std::vector<llvm::GetElementPtrInst*> base_steps;
  while (auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(address.base)) {
    address.base = step->getPointerOperand();
    const llvm::APInt* bytes = nullptr;
    if (match(step, m_PtrAdd(pattern::m_Value(), pattern::m_APInt(bytes)))) {
      address.constant += bytes->getSExtValue();
    } else if (address.offset ||
               !match(step, m_PtrAdd(pattern::m_Value(), m_ZExt(pattern::m_Value(address.offset))))) {
      base_steps.push_back(step);
    }
  }
  note_independence(access, *address.base);
  if (!address.offset || !address.offset->getType()->isIntegerTy(32)) return;

  codegen::Builder builder(&access);
  for (const llvm::GetElementPtrInst* step : llvm::reverse(base_steps)) {
    llvm::Instruction* copy = builder.Insert(step->clone());
    copy->dropPoisonGeneratingFlags();
    copy->setOperand(0, std::exchange(address.base, copy));
  }
  if (prefers_buffer && load_from_buffer(builder, access, address)) return;
  address = address.with_small_constant(builder);
  address.base = builder.CreateFreeze(address.base);
  address.offset = builder.CreateFreeze(address.offset);
  access.replaceUsesOfWith(pointer, address.pointer(builder));
}

bool is_multiply_add(Value* value) {
  return value->getType()->getScalarType()->isFloatTy() &&
         match(value, pattern::m_Intrinsic<llvm::Intrinsic::fma>());
}

/// A multiply-add of two variables onto a running sum that nothing else reads.
bool accumulates(llvm::Instruction& instruction) {
  if (!is_multiply_add(&instruction)) return false;
  const auto is_variable = [&](int n) { return llvm::isa<llvm::Instruction>(instruction.getOperand(n)); };
  Value* sum = instruction.getOperand(2);
  return is_variable(0) && is_variable(1) && sum->hasOneUse() &&
         (llvm::isa<llvm::PHINode>(sum) || is_multiply_add(sum));
}

/// gfx900 has no FMA that writes to its addend, so a tile of sums drifts through the registers and leaves
/// gaps too small for fragments. That costs a fifth more registers.
void accumulate_in_place(llvm::Instruction& sum) {
  codegen::Builder builder(&sum);
  llvm::Type* real = builder.getFloatTy();
  auto* fma = llvm::InlineAsm::get(llvm::FunctionType::get(real, {real, real, real}, false),
                                   "v_fma_f32 $0, $1, $2, $0", "=v,v,v,0", false);
  const auto in_place = [&](const codegen::Values& operands) {
    llvm::CallInst* call = builder.CreateCall(fma, operands);
    call->setDoesNotAccessMemory();
    return call;
  };
  sum.replaceAllUsesWith(
      codegen::lane_by_lane(builder, {sum.getOperand(0), sum.getOperand(1), sum.getOperand(2)}, in_place));
  sum.eraseFromParent();
}

/// LLVM moves an operation down to the block that uses it, past any fence. A reduction's updates would all
/// gather at the end of its loop, and every term would wait for them in a register. So each result of the
/// fenced steps gets a use beside them, which turns into no instruction.
void pin_fenced_results(llvm::BasicBlock& block) {
  codegen::Values results;
  const auto is_used_here = [&](llvm::User* user) {
    return llvm::cast<llvm::Instruction>(user)->getParent() == &block && !llvm::isa<llvm::PHINode>(user);
  };
  for (llvm::Instruction& instruction : block) {
    if (is_schedule_fence(&instruction) && !results.empty()) {
      llvm::Function* nothing =
          llvm::Intrinsic::getOrInsertDeclaration(block.getModule(), llvm::Intrinsic::sideeffect);
      codegen::Builder(&instruction).CreateCall(nothing, {}, {llvm::OperandBundleDef("pinned", results)});
      results.clear();
    }
    if (!instruction.use_empty() && llvm::none_of(instruction.users(), is_used_here))
      results.push_back(&instruction);
  }
}

/// A vector that crosses blocks takes a register for each lane, even if all lanes are the same.
void broadcast_where_used(llvm::BasicBlock& block) {
  llvm::DenseMap<Value*, Value*> copies;
  for (llvm::Instruction& user : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
    for (llvm::Use& operand : user.operands()) {
      auto* vector = llvm::dyn_cast<llvm::ShuffleVectorInst>(operand.get());
      Value* lane = vector && vector->getParent() != &block ? llvm::getSplatValue(vector) : nullptr;
      if (!lane) continue;
      Value*& copy = copies[vector];
      if (!copy) copy = codegen::Builder(&user).CreateVectorSplat(vector->getType()->getElementCount(), lane);
      operand.set(copy);
    }
  }
}

/// Logic on vectors goes better a word at a time. LLVM takes a long vector of 16-bit lanes apart for it. And
/// LLVM 22 takes a mask of the sign bits in a pair of words for a float's modifier, and can crash on that.
void mask_word_by_word(llvm::Instruction& mask) {
  const auto is_sign_mask = [](const Value* operand) {
    return match(operand, m_CombineOr(pattern::m_SignMask(), pattern::m_MaxSignedValue()));
  };
  llvm::Type* type = mask.getType();
  if (!mask.isBitwiseLogicOp() || !type->isVectorTy()) return;
  const uint64_t bits = type->getPrimitiveSizeInBits();
  if (type->isIntOrIntVectorTy(32) ? llvm::none_of(mask.operands(), is_sign_mask)
                                   : !type->isIntOrIntVectorTy(16) || bits % 64 != 0)
    return;
  codegen::Builder builder(&mask);
  llvm::Type* words = llvm::FixedVectorType::get(builder.getInt32Ty(), bits / 32);
  Value* masked = codegen::lane_by_lane(
      builder,
      {builder.CreateBitCast(mask.getOperand(0), words), builder.CreateBitCast(mask.getOperand(1), words)},
      [&](const codegen::Values& lanes) { return builder.CreateNAryOp(mask.getOpcode(), lanes); });
  mask.replaceAllUsesWith(builder.CreateBitCast(masked, type));
}

/// Each step of a reduction also goes into the vector that holds the totals of several rows, where the next
/// overwrites it. That use would keep two maxima from becoming one instruction.
void drop_overwritten_lane(llvm::Instruction& write) {
  const auto as_write = [](Value* value) { return llvm::dyn_cast<llvm::InsertElementInst>(value); };
  for (llvm::InsertElementInst* later = as_write(&write); later != nullptr;) {
    llvm::InsertElementInst* earlier = as_write(later->getOperand(0));
    if (earlier == nullptr || !earlier->hasOneUse()) return;
    if (earlier->getOperand(2) == write.getOperand(2)) {
      later->setOperand(0, earlier->getOperand(0));
      earlier->eraseFromParent();
      return;
    }
    later = earlier;
  }
}

}  // namespace

void shape_code(llvm::Module& module, const Machine& machine) {
  const bool keeps_nan = machine.name == "gfx950" || machine.name.starts_with("gfx12");
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      for (llvm::Instruction& instruction : block) drop_overwritten_lane(instruction);
      move_whole_words(block);
      if (!keeps_nan) shorten_extremes(block);
    }
    ping_pong(function);
    std::vector<llvm::Instruction*> sums;
    for (llvm::BasicBlock& block : function) {
      broadcast_where_used(block);
      const bool ties_sums =
          machine.name == "gfx900" && llvm::any_of(llvm::make_pointer_range(block), is_schedule_fence);
      const bool multiplies = llvm::any_of(llvm::make_pointer_range(block), is_mfma);
      for (llvm::Instruction& instruction : llvm::make_early_inc_range(block)) {
        if (ties_sums && accumulates(instruction)) sums.push_back(&instruction);
        mask_word_by_word(instruction);
        keep_scalar_base(instruction, multiplies);
      }
    }
    for (llvm::Instruction* sum : sums) accumulate_in_place(*sum);
    for (llvm::BasicBlock& block : function) pin_fenced_results(block);
  }
}

}  // namespace lanewise::targets::rocm
