#include "codegen/llvm/matrix.h"

#include <algorithm>

#include "ir/support/error.h"

namespace lanewise::codegen {

using ir::Expr;
using llvm::Value;

Values LlvmMatrixUnit::load(const ir::Ldmatrix& /*statement*/, Value* /*row*/) {
  ir::internal_error("the target has no ldmatrix");
}

void LlvmMatrixUnit::mbarrier(const ir::Mbarrier& /*statement*/, Value* /*place*/, Value* /*value*/) {
  ir::internal_error("the target has no mbarriers");
}

void LlvmMatrixUnit::copy(const ir::TmaCopy& /*statement*/, size_t /*map*/, Value* /*tile*/,
                          Value* /*mbarrier*/, const Values& /*origin*/) {
  ir::internal_error("the target has no TMA");
}

Value* LlvmMatrixUnit::vote(Value* /*condition*/) { ir::internal_error("the target has no warpgroups"); }

LlvmMatrixStatements::LlvmMatrixStatements(LlvmTarget& target, LlvmExpressions& expressions,
                                           const ir::Launch& launch)
    : target_(target), expressions_(expressions), maps_(ir::tensor_maps(launch)) {}

Value* LlvmMatrixStatements::pointer(const Expr& place) {
  return expressions_.address(place->buffer, place->args[0]).pointer(target_.builder());
}

Value* LlvmMatrixStatements::int32(const Expr& index) {
  return target_.builder().CreateTrunc(expressions_.value(index), target_.builder().getInt32Ty());
}

Values LlvmMatrixStatements::read(const ir::Exprs& registers) {
  Values values;
  for (const Expr& word : registers) values.push_back(expressions_.value(word));
  return values;
}

Values LlvmMatrixStatements::operand(const ir::Exprs& places) {
  if (places[0]->buffer->space == shared) return {pointer(places[0])};
  Values words = read(places);
  if (places[0]->dtype() == f64) return words;
  for (Value*& word : words) word = target_.builder().CreateBitCast(word, target_.builder().getInt32Ty());
  return words;
}

void LlvmMatrixStatements::write(const ir::Exprs& registers, const Values& values) {
  for (size_t n = 0; n < registers.size(); ++n) expressions_.write_register(registers[n], values[n]);
}

void LlvmMatrixStatements::emit(const ir::MatrixMultiply& multiply) {
  const Values totals = read(multiply.accumulator), a = operand(multiply.a), b = operand(multiply.b);
  write(multiply.accumulator, unit().multiply(multiply, totals, a, b));
}

void LlvmMatrixStatements::emit(const ir::WgmmaSync& sync) {
  Values words = read(sync.registers);
  for (Value*& word : words) {
    if (word->getType()->isVectorTy())
      word = target_.builder().CreateBitCast(word, target_.builder().getInt32Ty());
  }
  write(sync.registers, unit().sync(sync, words));
}

void LlvmMatrixStatements::emit(const ir::Ldmatrix& transfer) {
  write(transfer.registers, unit().load(transfer, pointer(transfer.row)));
}

void LlvmMatrixStatements::emit(const ir::Mbarrier& mbarrier) {
  Value* place = pointer(mbarrier.place);
  unit().mbarrier(mbarrier, place, int32(mbarrier.value));
}

void LlvmMatrixStatements::emit(const ir::TmaCopy& copy) {
  Values origin;
  for (size_t d = 0; d < copy.origin.size(); ++d) {
    // A coordinate has 32 bits, and one from data that is far outside the tensor must stay outside.
    const Expr& index = copy.origin[d];
    const bool fits = index->range.low >= INT32_MIN && index->range.high <= INT32_MAX;
    origin.push_back(int32(fits ? index : ir::maximum(ir::minimum(index, copy.shape[d]), -copy.box[d])));
  }
  const auto map =
      std::ranges::find_if(maps_, [&](const ir::TmaCopy& other) { return has_same_map(copy, other); });
  Value* tile = pointer(copy.tile);
  unit().copy(copy, map - maps_.begin(), tile, copy.is_store ? nullptr : pointer(copy.mbarrier), origin);
}

void LlvmMatrixStatements::emit(const ir::TmaStoreWait& /*wait*/) { unit().wait_for_stores(); }

void LlvmMatrixStatements::emit(const ir::SetMaxRegisters& limit) { unit().limit_registers(limit); }

}  // namespace lanewise::codegen
