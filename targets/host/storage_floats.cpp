#include "targets/host/storage_floats.h"

namespace lanewise::targets::host {
namespace {

using llvm::Value;

Value* like(Value* model, uint32_t value) { return llvm::ConstantInt::get(model->getType(), value); }

}  // namespace

Value* StorageFloats::from_half(Value* half) {
  codegen::Builder& b = builder_;
  Value* bits = b.CreateZExt(half, half->getType()->getWithNewType(b.getInt32Ty()));
  Value* size = b.CreateShl(b.CreateAnd(bits, 0x7fff), 13);
  Value* finite = as_bits(b.CreateFMul(as_float(size), as_float(like(bits, 0x77800000))));  // times 2^112
  Value* magnitude =
      b.CreateSelect(b.CreateICmpULT(size, like(bits, 0x7c00 << 13)), finite, b.CreateOr(size, 0x7f800000));
  return as_float(b.CreateOr(magnitude, b.CreateShl(b.CreateAnd(bits, 0x8000), 16)));
}

Value* StorageFloats::narrow(DType type, Value* value) {
  codegen::Builder& b = builder_;
  Value* bits = as_bits(value);
  Value* size = b.CreateAnd(bits, 0x7fffffff);
  const auto at_least = [&](uint32_t bound, Value* then, Value* otherwise) {
    return b.CreateSelect(b.CreateICmpUGE(size, like(bits, bound)), then, otherwise);
  };
  Value* magnitude = nullptr;
  if (type == bf16) {
    magnitude = at_least(0x7f800001, b.CreateOr(b.CreateLShr(size, 16), 0x40), drop_bits(size, 16));
  } else {
    Value* one_half = like(bits, 0x3f000000);  // a sum with it is rounded to f16's subnormal spacing
    Value* subnormal = b.CreateSub(as_bits(b.CreateFAdd(as_float(size), as_float(one_half))), one_half);
    magnitude = at_least(0x38800000, drop_bits(b.CreateSub(size, like(bits, 0x38000000)), 13), subnormal);
    magnitude = at_least(0x7f800001, like(bits, 0x7e00), at_least(0x47800000, like(bits, 0x7c00), magnitude));
  }
  Value* result = b.CreateOr(magnitude, b.CreateAnd(b.CreateLShr(bits, 16), 0x8000));
  return b.CreateTrunc(result, bits->getType()->getWithNewType(b.getInt16Ty()));
}

Value* StorageFloats::as_bits(Value* x) {
  return builder_.CreateBitCast(x, x->getType()->getWithNewType(builder_.getInt32Ty()));
}

Value* StorageFloats::as_float(Value* x) {
  return builder_.CreateBitCast(x, x->getType()->getWithNewType(builder_.getFloatTy()));
}

Value* StorageFloats::drop_bits(Value* bits, int count) {
  codegen::Builder& b = builder_;
  Value* is_odd = b.CreateAnd(b.CreateLShr(bits, count), 1);
  return b.CreateLShr(b.CreateAdd(b.CreateAdd(bits, like(bits, (1U << (count - 1)) - 1)), is_odd), count);
}

}  // namespace lanewise::targets::host
