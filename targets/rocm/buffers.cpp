#include "targets/rocm/buffers.h"

#include <llvm/IR/IntrinsicsAMDGPU.h>

namespace lanewise::targets::rocm {
namespace {

using codegen::Builder;
using llvm::Value;

/// A type of the same size that buffer instructions move.
llvm::Type* transfer_type(Builder& builder, llvm::Type* type) {
  if (type->getScalarSizeInBits() == 32) return type;
  const auto words = static_cast<unsigned>(type->getPrimitiveSizeInBits() / 32);
  llvm::Type* word = builder.getInt32Ty();
  return words == 1 ? word : llvm::FixedVectorType::get(word, words);
}

Value* descriptor(Builder& builder, Value* base) {
  constexpr uint32_t flags = 0x00020000;  // the data format, without which the descriptor is invalid
  return builder.CreateIntrinsic(
      llvm::Intrinsic::amdgcn_make_buffer_rsrc, {builder.getPtrTy(8), base->getType()},
      {base, builder.getInt16(0), builder.getInt64(buffer_end), builder.getInt32(flags)});
}

}  // namespace

Value* buffer_load(Builder& builder, llvm::Type* type, Value* base, Value* offset, uint32_t uniform_offset) {
  Value* words = builder.CreateIntrinsic(
      llvm::Intrinsic::amdgcn_raw_ptr_buffer_load, {transfer_type(builder, type)},
      {descriptor(builder, base), offset, builder.getInt32(uniform_offset), builder.getInt32(0)});
  return builder.CreateBitCast(words, type);
}

void buffer_store(Builder& builder, Value* value, Value* base, Value* offset) {
  Value* words = builder.CreateBitCast(value, transfer_type(builder, value->getType()));
  builder.CreateIntrinsic(
      llvm::Intrinsic::amdgcn_raw_ptr_buffer_store, {words->getType()},
      {words, descriptor(builder, base), offset, builder.getInt32(0), builder.getInt32(0)});
}

}  // namespace lanewise::targets::rocm
