#include "codegen/llvm/arithmetic.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/PatternMatch.h>

#include "codegen/llvm/division.h"
#include "codegen/llvm/math.h"
#include "ir/approximate.h"
#include "ir/support/error.h"

namespace lanewise::codegen {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* integer_like(Value* model, int64_t value) {
  return llvm::ConstantInt::get(model->getType(), value, value < 0);
}

/// The least that is known of a signed integer or index.
int64_t lower_bound(const ir::Expr& e, Value* value) {
  if (ir::is_index(e)) return e->range.low;
  const llvm::APInt* known = nullptr;
  if (llvm::PatternMatch::match(value, llvm::PatternMatch::m_APInt(known))) return known->getSExtValue();
  return -ir::Interval::infinity;
}

/// Padding may be uninitialised, and LLVM may then see one value in a test and another in what the test
/// guards.
Value* settled(Builder& builder, Value* value) {
  return llvm::isa<llvm::Constant>(value) ? value : builder.CreateFreeze(value);
}

/// Of scalars, by squaring: a trip for each bit of the exponent.
Value* integer_power(Builder& builder, Value* base, Value* exponent, bool is_signed) {
  Value* zero = integer_like(base, 0);
  Value* one = integer_like(base, 1);
  llvm::BasicBlock* before = builder.GetInsertBlock();
  const auto block_after = [&](llvm::BasicBlock* earlier, const char* name) {
    return llvm::BasicBlock::Create(builder.getContext(), name, before->getParent(), earlier->getNextNode());
  };
  llvm::BasicBlock* loop = block_after(before, "power");
  llvm::BasicBlock* after = block_after(loop, "after");
  builder.CreateBr(loop);
  builder.SetInsertPoint(loop);
  const auto starting_at = [&](Value* first) {
    llvm::PHINode* variable = builder.CreatePHI(base->getType(), 2);
    variable->addIncoming(first, before);
    return variable;
  };
  llvm::PHINode *so_far = starting_at(one), *square = starting_at(base), *bits = starting_at(exponent);
  Value* is_odd = builder.CreateTrunc(bits, builder.getInt1Ty());
  Value* power = builder.CreateMul(so_far, builder.CreateSelect(is_odd, square, one));
  Value* rest = builder.CreateLShr(bits, 1);
  so_far->addIncoming(power, loop);
  square->addIncoming(builder.CreateMul(square, square), loop);
  bits->addIncoming(rest, loop);
  builder.CreateCondBr(builder.CreateICmpNE(rest, zero), loop, after);
  builder.SetInsertPoint(after);
  if (!is_signed) return power;
  Value* size = builder.CreateBinaryIntrinsic(intrinsic::abs, base, builder.getFalse());
  Value* is_negative = builder.CreateICmpSLT(exponent, zero);
  return builder.CreateSelect(builder.CreateAnd(is_negative, builder.CreateICmpNE(size, one)), zero, power);
}

}  // namespace

llvm::Type* LlvmArithmetic::register_type(ir::Type type) const {
  llvm::Type* element = nullptr;
  switch (type.dtype) {
    case f32:
      element = builder_.getFloatTy();
      break;
    case f64:
      element = builder_.getDoubleTy();
      break;
    case bool_:
      element = builder_.getInt1Ty();
      break;
    case DType::index:
      element = builder_.getIntNTy(index_bits_);
      break;
    default:
      element = builder_.getIntNTy(8 * size_of(type.dtype));
  }
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

llvm::Type* LlvmArithmetic::memory_type(ir::Type type) const {
  return register_type({type.dtype == bool_ ? u8 : type.dtype, type.lanes});
}

Value* LlvmArithmetic::to_memory(DType type, Value* value) {
  return type == bool_ ? convert(value, bool_, u8) : value;
}

Value* LlvmArithmetic::from_memory(DType type, Value* value) {
  return type == bool_ ? convert(value, u8, bool_) : value;
}

Value* LlvmArithmetic::constant(DType type, ir::Scalar value) const {
  if (is_storage_float(type)) {
    uint16_t bits = 0;
    ir::write_scalar(type, value, &bits);
    return builder_.getIntN(8 * size_of(type), bits);
  }
  llvm::Type* result = register_type({type});
  if (is_float(type)) return llvm::ConstantFP::get(result, value.real);
  return builder_.getInt(llvm::APInt(64, value.integer).trunc(result->getIntegerBitWidth()));
}

Value* LlvmArithmetic::apply(const ir::Expr& e, const Values& operands) {
  const DType operand = e->args.back()->dtype();
  if (e->op == Op::Select) return builder_.CreateSelect(operands[0], operands[1], operands[2]);
  if (e->op == Op::Cast) return convert(operands[0], operand, e->dtype());
  if (e->op == Op::Bitcast) return builder_.CreateBitCast(operands[0], register_type(e->type));
  ir::invariant(!is_storage_float(operand), "arithmetic on a storage type reached the LLVM emitter");
  if (ir::is_approximate(e)) {
    return lane_by_lane(builder_, operands, [&](const Values& scalars) {
      return approximate_math(builder_, target_.math_unit(), e->op, scalars);
    });
  }
  return is_float(operand) ? apply_to_floats(e->op, operands) : apply_to_integers(e, operands);
}

Value* LlvmArithmetic::apply_to_floats(Op op, const Values& operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const auto call = [&](intrinsic::ID id) { return builder_.CreateIntrinsic(id, {a->getType()}, operands); };
  switch (op) {
    case Op::Add:
      return builder_.CreateFAdd(a, b);
    case Op::Sub:
      return builder_.CreateFSub(a, b);
    case Op::Mul:
      return builder_.CreateFMul(a, b);
    case Op::Div:
      return divide_floats(builder_, a, b);
    case Op::Min:
      return call(intrinsic::minimum);
    case Op::Max:
      return call(intrinsic::maximum);
    case Op::FMin:
      return call(intrinsic::minimumnum);
    case Op::FMax:
      return call(intrinsic::maximumnum);
    case Op::Lt:
      return builder_.CreateFCmpOLT(a, b);
    case Op::Le:
      return builder_.CreateFCmpOLE(a, b);
    case Op::Eq:
      return builder_.CreateFCmpOEQ(a, b);
    case Op::Ne:
      return builder_.CreateFCmpUNE(a, b);
    case Op::Neg:
      return builder_.CreateFNeg(a);
    case Op::Abs:
      return call(intrinsic::fabs);
    case Op::Floor:
      return call(intrinsic::floor);
    case Op::Ceil:
      return call(intrinsic::ceil);
    case Op::Round:
      return call(intrinsic::rint);
    case Op::Trunc:
      return call(intrinsic::trunc);
    case Op::Sqrt:
      return call(intrinsic::sqrt);
    case Op::Fma:
      return call(intrinsic::fma);
    default:
      ir::invariant(ir::is_library_function(op), "not an operation on floats");
      return lane_by_lane(builder_, operands,
                          [&](const Values& scalars) { return target_.math(op, scalars); });
  }
}

Value* LlvmArithmetic::apply_to_integers(const ir::Expr& e, const Values& operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const bool is_signed = lanewise::is_signed(e->args.back()->dtype());
  const bool never_wraps = ir::is_index(e);
  switch (e->op) {
    case Op::Add:
      return builder_.CreateAdd(a, b);
    case Op::Sub:
      return builder_.CreateSub(a, b);
    case Op::Mul:
      return builder_.CreateMul(a, b, "", false, never_wraps);
    case Op::Div:
    case Op::Mod:
      return divide(e, a, never_wraps ? b : settled(builder_, b));
    case Op::Min:
      return builder_.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case Op::Max:
      return builder_.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::And:
      return builder_.CreateAnd(a, b);
    case Op::Or:
      return builder_.CreateOr(a, b);
    case Op::Xor:
      return builder_.CreateXor(a, b);
    case Op::Shl:
    case Op::Shr:
      return shift(e, a, settled(builder_, b));
    case Op::Pow:
      return lane_by_lane(builder_, {a, settled(builder_, b)}, [&](const Values& scalars) {
        return integer_power(builder_, scalars[0], scalars[1], is_signed);
      });
    case Op::Lt:
      return is_signed ? builder_.CreateICmpSLT(a, b) : builder_.CreateICmpULT(a, b);
    case Op::Le:
      return is_signed ? builder_.CreateICmpSLE(a, b) : builder_.CreateICmpULE(a, b);
    case Op::Eq:
      return builder_.CreateICmpEQ(a, b);
    case Op::Ne:
      return builder_.CreateICmpNE(a, b);
    case Op::Popcount:
      return builder_.CreateUnaryIntrinsic(intrinsic::ctpop, a);
    case Op::Clz:
      return builder_.CreateBinaryIntrinsic(intrinsic::ctlz, a, builder_.getFalse());
    case Op::Not:
      return builder_.CreateNot(a);
    case Op::Neg:
      return builder_.CreateNeg(a);
    case Op::Abs:
      return is_signed ? builder_.CreateBinaryIntrinsic(intrinsic::abs, a, builder_.getFalse()) : a;
    default:
      ir::internal_error("not an operation on integers");
  }
}

Value* LlvmArithmetic::divide(const ir::Expr& e, Value* a, Value* b) {
  const bool wants_quotient = e->op == Op::Div;
  const bool is_signed = lanewise::is_signed(e->dtype());
  const int64_t least_a = is_signed ? lower_bound(e->args[0], a) : 0;
  const int64_t least_b = is_signed ? lower_bound(e->args[1], b) : 0;
  Value* zero = integer_like(a, 0);
  Value* one = integer_like(a, 1);

  const llvm::APInt* power = nullptr;
  if (least_b >= 0 && llvm::PatternMatch::match(b, llvm::PatternMatch::m_Power2(power))) {
    if (!wants_quotient) return builder_.CreateAnd(a, *power - 1);
    return least_a >= 0 ? builder_.CreateLShr(a, power->logBase2())
                        : builder_.CreateAShr(a, power->logBase2());
  }

  // Hardware divides unsigned numbers. For b > 0 and a < 0, floor(a / b) is ~(~a / b); and for b < 0 it is
  // -a / -b, where -a is negative exactly if a is positive.
  Value* dividend = a;
  Value* divisor = b;
  Value* flip = nullptr;
  if (least_b < 0) {
    Value* negative = builder_.CreateICmpSLT(b, zero);
    divisor = builder_.CreateSelect(negative, builder_.CreateNeg(b), b);
    dividend = builder_.CreateSelect(negative, builder_.CreateNeg(a), a);
    flip = builder_.CreateSelect(negative, builder_.CreateICmpSGT(a, zero), builder_.CreateICmpSLT(a, zero));
  } else if (least_a < 0) {
    flip = builder_.CreateICmpSLT(a, zero);
  }
  if (flip) {
    flip = builder_.CreateSExt(flip, a->getType());
    dividend = builder_.CreateXor(dividend, flip);
  }
  Value* by_zero = least_b > 0 ? nullptr : builder_.CreateICmpEQ(b, zero);
  if (by_zero) divisor = builder_.CreateSelect(by_zero, one, divisor);

  Value* result = nullptr;
  if (flip) {
    result = builder_.CreateXor(builder_.CreateUDiv(dividend, divisor), flip);
    if (!wants_quotient) result = builder_.CreateSub(a, builder_.CreateMul(result, b));
  } else {
    result = wants_quotient ? builder_.CreateUDiv(dividend, divisor) : builder_.CreateURem(dividend, divisor);
  }
  return by_zero ? builder_.CreateSelect(by_zero, zero, result) : result;
}

Value* LlvmArithmetic::shift(const ir::Expr& e, Value* a, Value* count) {
  const int64_t bits = a->getType()->getScalarSizeInBits();
  Value* in_range = builder_.CreateICmpULT(count, integer_like(a, bits));
  if (e->op == Op::Shr && is_signed(e->dtype())) {
    return builder_.CreateAShr(a, builder_.CreateSelect(in_range, count, integer_like(a, bits - 1)));
  }
  // Without the mask, NVPTX drops the select for a shift that looks at only 32 bits of the count.
  count = builder_.CreateAnd(count, integer_like(a, bits - 1));
  Value* shifted = e->op == Op::Shl ? builder_.CreateShl(a, count) : builder_.CreateLShr(a, count);
  return builder_.CreateSelect(in_range, shifted, integer_like(a, 0));
}

Value* LlvmArithmetic::convert(Value* value, DType from, DType to) {
  if (from == to) return value;
  if (is_float8(from)) return convert(target_.from_float8(from, value), f32, to);
  if (is_storage_float(from))
    return convert(from == f16 ? target_.from_half(value) : from_bf16(value), f32, to);
  if (is_storage_float(to)) return target_.to_storage_float(to, convert(value, from, f32));

  llvm::Type* source = value->getType();
  llvm::Type* result = source->getWithNewType(register_type({to}));
  if (to == bool_) {
    Value* zero = llvm::Constant::getNullValue(source);
    return is_float(from) ? builder_.CreateFCmpUNE(value, zero) : builder_.CreateICmpNE(value, zero);
  }
  if (is_float(from) && is_float(to)) return builder_.CreateFPCast(value, result);
  if (is_float(from)) {
    return builder_.CreateIntrinsic(is_signed(to) ? intrinsic::fptosi_sat : intrinsic::fptoui_sat,
                                    {result, source}, {value});
  }
  if (!is_float(to)) return builder_.CreateIntCast(value, result, is_signed(from));
  return is_signed(from) ? builder_.CreateSIToFP(value, result) : builder_.CreateUIToFP(value, result);
}

Value* LlvmArithmetic::from_bf16(Value* bits) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(bits->getType());
  if (!vector) {
    Value* word = builder_.CreateShl(builder_.CreateZExt(bits, builder_.getInt32Ty()), 16);
    return builder_.CreateBitCast(word, builder_.getFloatTy());
  }
  // Two to a register: one shift or one mask each, with no unpacking.
  const int lanes = static_cast<int>(vector->getNumElements());
  Value* pairs = builder_.CreateBitCast(bits, llvm::FixedVectorType::get(builder_.getInt32Ty(), lanes / 2));
  Value* even = builder_.CreateShl(pairs, 16);
  Value* odd = builder_.CreateAnd(pairs, 0xffff0000U);
  Value* words = builder_.CreateShuffleVector(even, odd, llvm::createInterleaveMask(lanes / 2, 2));
  return builder_.CreateBitCast(words, register_type({f32, lanes}));
}

}  // namespace lanewise::codegen
