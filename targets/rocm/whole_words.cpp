#include "targets/rocm/whole_words.h"

#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Transforms/Utils/Local.h>

#include "codegen/llvm/target.h"

namespace lanewise::targets::rocm {
namespace {

using codegen::Builder;
using llvm::Value;
namespace pattern = llvm::PatternMatch;

struct Lane {
  Value* vector = nullptr;
  uint64_t number = 0;
};

unsigned lanes_of(const Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

/// Where each lane comes from; empty unless all come from vectors, in order.
std::vector<Lane> sources_of(llvm::InsertElementInst& built) {
  std::vector<Lane> lanes(lanes_of(&built));
  Value* rest = &built;
  for (size_t n = lanes.size(); n-- > 0;) {
    const auto source =
        m_ExtractElt(pattern::m_Value(lanes[n].vector), pattern::m_ConstantInt(lanes[n].number));
    if (!match(rest, m_InsertElt(pattern::m_Value(rest), source, pattern::m_SpecificInt(n)))) return {};
  }
  return lanes;
}

Value* pair_of(Builder& builder, const Lane& low, const Lane& high) {
  const auto word_of = [&](const Lane& lane) {
    llvm::Type* words = llvm::FixedVectorType::get(builder.getInt32Ty(), lanes_of(lane.vector) / 2);
    return builder.CreateExtractElement(builder.CreateBitCast(lane.vector, words), lane.number / 2);
  };
  if (low.vector == high.vector && low.number % 2 == 0 && high.number == low.number + 1) return word_of(low);
  // Each byte of the selector numbers one of the operands' bytes, and the second operand's come first.
  const uint32_t selector =
      (low.number % 2 == 0 ? 0x0100 : 0x0302) | (high.number % 2 == 0 ? 0x05040000 : 0x07060000);
  return builder.CreateIntrinsic(llvm::Intrinsic::amdgcn_perm,
                                 {word_of(high), word_of(low), builder.getInt32(selector)});
}

Value* in_words(llvm::InsertElementInst& built) {
  const std::vector<Lane> lanes = sources_of(built);
  if (lanes.empty()) return nullptr;
  bool is_copy = lanes[0].vector->getType() == built.getType(),
       has_pairs = built.getType()->getScalarSizeInBits() == 16 && lanes.size() % 2 == 0;
  for (size_t n = 0; n < lanes.size(); ++n) {
    is_copy &= lanes[n].vector == lanes[0].vector && lanes[n].number == n;
    has_pairs &= lanes_of(lanes[n].vector) % 2 == 0;
  }
  if (is_copy) return lanes[0].vector;
  if (!has_pairs) return nullptr;
  Builder builder(&built);
  codegen::Values words;
  for (size_t n = 0; n < lanes.size(); n += 2) words.push_back(pair_of(builder, lanes[n], lanes[n + 1]));
  return builder.CreateBitCast(codegen::vector_of(builder, words), built.getType());
}

}  // namespace

void move_whole_words(llvm::BasicBlock& block) {
  llvm::SmallVector<llvm::WeakTrackingVH> unused;
  for (llvm::Instruction& instruction : block) {
    auto* built = llvm::dyn_cast<llvm::InsertElementInst>(&instruction);
    if (Value* whole = built != nullptr ? in_words(*built) : nullptr) {
      built->replaceAllUsesWith(whole);
      unused.emplace_back(built);
    }
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(unused);
}

}  // namespace lanewise::targets::rocm
