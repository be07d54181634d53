#include "codegen/llvm/registers.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Dominators.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "codegen/analysis/queries.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

int lanes_of(llvm::Type* type) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

}  // namespace

LlvmRegisters::LlvmRegisters(Builder& builder, const LlvmArithmetic& arithmetic, const ir::Stmt& body,
                             bool has_vector_sums)
    : builder_(builder), arithmetic_(arithmetic), kernel_(*builder.GetInsertBlock()->getParent()) {
  for (const auto& [buffer, lanes] : widest_register_accesses(body)) tiles_[buffer].piece_lanes = lanes;
  // Fragments stay in words: a move of an accumulator would have to wait for the instruction that has it.
  ir::for_each_stmt(body, [&](const ir::Stmt& s) {
    const auto* multiply = ir::as<ir::MatrixMultiply>(s);
    if (multiply == nullptr) return;
    for (const ir::Expr& word : ir::operands_of(s)) {
      if (word->buffer->space == Space::local) tiles_[word->buffer].piece_lanes = word->type.lanes;
    }
    if (has_vector_sums)
      tiles_[multiply->accumulator[0]->buffer].piece_lanes = static_cast<int>(multiply->accumulator.size());
  });
}

LlvmRegisters::Place LlvmRegisters::locate(const ir::Buffer& buffer, const ir::Expr& index, int lanes) {
  const std::optional<int64_t> offset = ir::as_integer(index);
  if (!offset || *offset % lanes != 0) {
    ir::internal_error("an index of the local buffer '" + buffer->name + "' is not an aligned constant");
  }
  Tile& tile = tiles_.at(buffer);
  llvm::AllocaInst*& piece = tile.pieces[ir::floor_div(*offset, tile.piece_lanes)];
  if (!piece) {
    piece = stack_slot(builder_, arithmetic_.register_type({buffer->dtype, tile.piece_lanes}));
    pieces_.push_back(piece);
  }
  return {piece, static_cast<int>(ir::floor_mod(*offset, tile.piece_lanes))};
}

llvm::Value* LlvmRegisters::read(const ir::Buffer& buffer, const ir::Expr& index, int lanes) {
  if (lanes > tiles_.at(buffer).piece_lanes) {
    llvm::Value* vector = llvm::PoisonValue::get(arithmetic_.register_type({buffer->dtype, lanes}));
    for (int lane = 0; lane < lanes; ++lane)
      vector = builder_.CreateInsertElement(vector, read(buffer, index + lane, 1), lane);
    return vector;
  }
  const auto [piece, first] = locate(buffer, index, lanes);
  llvm::Value* whole = builder_.CreateLoad(piece->getAllocatedType(), piece);
  if (lanes == lanes_of(whole->getType())) return whole;
  if (lanes == 1) return builder_.CreateExtractElement(whole, first);
  return builder_.CreateShuffleVector(whole, llvm::createSequentialMask(first, lanes, 0));
}

void LlvmRegisters::write(const ir::Buffer& buffer, const ir::Expr& index, llvm::Value* value) {
  const int lanes = lanes_of(value->getType());
  if (const int width = tiles_.at(buffer).piece_lanes; lanes > width) {
    for (int lane = 0; lane < lanes; lane += width) {
      write(buffer, index + lane,
            width == 1 ? builder_.CreateExtractElement(value, lane)
                       : builder_.CreateShuffleVector(value, llvm::createSequentialMask(lane, width, 0)));
    }
    return;
  }
  const auto [piece, first] = locate(buffer, index, lanes);
  llvm::Value* whole = value;
  if (lanes != lanes_of(piece->getAllocatedType())) {
    whole = builder_.CreateLoad(piece->getAllocatedType(), piece);
    for (int lane = 0; lane < lanes; ++lane) {
      llvm::Value* element = lanes == 1 ? value : builder_.CreateExtractElement(value, lane);
      whole = builder_.CreateInsertElement(whole, element, first + lane);
    }
  }
  builder_.CreateStore(whole, piece);
}

void LlvmRegisters::finish() {
  llvm::DominatorTree dominators(kernel_);
  llvm::PromoteMemToReg(pieces_, dominators);
}

}  // namespace lanewise::codegen
