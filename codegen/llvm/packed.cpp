// A float whose exponent is chosen so that a field in its fraction counts in ones, less that float without
// the field, is the field's value. That takes a mask and an addition, where a GPU's conversion is slow and
// needs the field moved first.
#include "codegen/llvm/packed.h"

#include <bit>
#include <cmath>

#include "codegen/analysis/bit_fields.h"

namespace lanewise::codegen {
namespace {

using ir::Expr;
using ir::Op;
using llvm::Value;

bool is_half(DType type) { return type == f16 || type == bf16; }

class PackedEmitter {
 public:
  PackedEmitter(LlvmTarget& target, llvm::function_ref<Value*(const Expr&)> emit)
      : target_(target), emit_(emit) {}

  Value* run(const Expr& e) {
    if (e->op == Op::Shl) return bytes_on_top(e);
    if (e->op != Op::Cast) return nullptr;
    const Expr& wide = e->args[0];
    if (e->dtype() == f32) return fields_as_floats(wide);
    if (!is_half(e->dtype()) || e->type.lanes % 2 != 0) return nullptr;
    if (e->dtype() == f16 && wide->op == Op::Mul && target_.traits().has_half_product)
      return scaled_halves(e);
    if (!target_.traits().has_narrow_fma) return nullptr;
    return wide->op == Op::Fma ? probe(e) : wide->op == Op::Cast ? fields_as_halves(e) : nullptr;
  }

 private:
  static bool is_widened(const Expr& x, const Expr& like) {
    return x->op == Op::Cast && x->args[0]->type == like->type;
  }

  Value* as_bits(Value* vector, const Expr& like) {
    return builder_.CreateBitCast(vector,
                                  llvm::FixedVectorType::get(builder_.getInt16Ty(), like->type.lanes));
  }

  /// narrow(x * 0 + y), which is the same at any precision.
  Value* probe(const Expr& e) {
    const ir::Exprs& sum = e->args[0]->args;
    if (!is_widened(sum[0], e) || sum[1] != ir::zero(sum[1]->type) || !is_widened(sum[2], e)) return nullptr;
    Value* x = emit_(sum[0]->args[0]);
    return target_.narrow_fma(e->dtype(), x, llvm::Constant::getNullValue(x->getType()),
                              emit_(sum[2]->args[0]));
  }

  /// f16(x * 2^n). The product is exact in f32, so it is rounded once either way.
  Value* scaled_halves(const Expr& e) {
    const ir::Exprs& product = e->args[0]->args;
    if (!is_widened(product[0], e) || product[1]->op != Op::Pack) return nullptr;
    const Expr& factor = product[1]->args[0];
    if (factor->op != Op::Const || product[1] != ir::broadcast(factor, e->type.lanes)) return nullptr;
    int exponent = 0;
    if (std::frexp(factor->value.real, &exponent) != 0.5 || std::abs(exponent) > 12) return nullptr;
    Value* bits = emit_(product[0]->args[0]);
    Value* x = builder_.CreateBitCast(bits, bits->getType()->getWithNewType(builder_.getHalfTy()));
    return as_bits(builder_.CreateFMul(x, llvm::ConstantFP::get(x->getType(), factor->value.real)), e);
  }

  /// u16(bytes) << 8, as a byte permute for each word.
  Value* bytes_on_top(const Expr& e) {
    const int lanes = e->type.lanes;
    const Expr& widened = e->args[0];
    if (lanes % 4 != 0 || e->dtype() != u16 || widened->op != Op::Cast || widened->args[0]->dtype() != u8 ||
        e->args[1] != ir::broadcast(ir::constant(u16, 8), lanes))
      return nullptr;
    Values pairs;
    for (int lane = 0; lane < lanes; lane += 2) {
      Value* two = builder_.CreateLShr(word_of({widened->args[0], lane / 4 * 32}), lane % 4 * 8);
      Value* low = builder_.CreateShl(builder_.CreateAnd(two, 0xff), 8);
      pairs.push_back(builder_.CreateOr(low, builder_.CreateShl(builder_.CreateAnd(two, 0xff00), 16)));
    }
    return as_bits(vector_of(builder_, pairs), e);
  }

  /// Empty unless each lane has at most so many bits, and an offset that a float with such a fraction keeps.
  static std::vector<BitField> fields_of(const Expr& integers, int most_bits) {
    std::vector<BitField> fields;
    for (int lane = 0; lane < integers->type.lanes; ++lane) {
      const std::optional<BitField> field = as_bit_field(integers, lane);
      if (!field || field->bits > most_bits || std::abs(field->offset) > 1 << most_bits) return {};
      fields.push_back(*field);
    }
    return fields;
  }

  /// The 32 bits of its source that hold the field, at `field.shift % 32`.
  Value* word_of(const BitField& field) {
    Value* source = emit_(field.source);
    const int bits = 8 * field.source->type.bytes();
    if (bits <= 32)
      return builder_.CreateZExt(builder_.CreateBitCast(source, builder_.getIntNTy(bits)), word_);
    return builder_.CreateExtractElement(
        builder_.CreateBitCast(source, llvm::FixedVectorType::get(word_, bits / 32)), field.shift / 32);
  }

  Value* fields_as_floats(const Expr& integers) {
    constexpr int fraction_bits = 23, most_bits = 8;
    const std::vector<BitField> fields = fields_of(integers, most_bits);
    // GPUs convert a whole unsigned byte as it lies.
    if (fields.empty() || (fields[0].bits == 8 && fields[0].shift % 8 == 0 && fields[0].offset == 0))
      return nullptr;
    Values lanes;
    for (const BitField& field : fields) {
      // The fields in the top half of a word share one shift.
      const int skipped = field.shift % 32 / 16 * 16;
      const int shift = field.shift % 32 - skipped;
      const auto base = static_cast<float>(1 << (fraction_bits - shift));
      Value* bits = target_.mask_and_flip(
          builder_.CreateLShr(word_of(field), skipped), ((1U << field.bits) - 1) << shift,
          std::bit_cast<uint32_t>(base) | static_cast<uint32_t>(field.flipped) << shift);
      lanes.push_back(builder_.CreateFAdd(
          builder_.CreateBitCast(bits, builder_.getFloatTy()),
          llvm::ConstantFP::get(builder_.getFloatTy(), static_cast<double>(field.offset) - base)));
    }
    return lanes.size() == 1 ? lanes[0] : vector_of(builder_, lanes);
  }

  /// Whether one shift, or one product, takes the two fields to the ends of a word's halves.
  static bool spread_together(const BitField& low, const BitField& high) {
    const int apart = high.shift - low.shift;
    return low.source == high.source && low.bits == high.bits && low.offset == high.offset &&
           low.offset <= 0 && low.shift / 32 == high.shift / 32 &&
           (apart == 16 || (low.source->type.bytes() == 1 && apart > 0));
  }

  Value* fields_as_halves(const Expr& e) {
    const int fraction_bits = e->dtype() == f16 ? 10 : 7;
    const uint32_t base = e->dtype() == f16 ? 0x6400 : 0x4300;  // 2^fraction_bits
    const std::vector<BitField> fields = fields_of(e->args[0]->args[0], fraction_bits);
    for (size_t n = 0; n < fields.size(); n += 2) {
      if (!spread_together(fields[n], fields[n + 1])) return nullptr;
    }
    Values words;
    for (size_t n = 0; n < fields.size(); n += 2) {
      const BitField &low = fields[n], &high = fields[n + 1];
      Value* word = word_of(low);
      if (const int apart = high.shift - low.shift; apart < 16)
        word = builder_.CreateMul(word, builder_.getInt32(1 + (1 << (16 - apart))));
      Value* bits =
          target_.mask_and_flip(builder_.CreateLShr(word, low.shift % 32), ((1U << low.bits) - 1) * 0x10001,
                                base * 0x10001 | static_cast<uint32_t>(low.flipped | high.flipped << 16));
      llvm::Type* pair = llvm::FixedVectorType::get(builder_.getInt16Ty(), 2);
      // The bits of `offset - 2^fraction_bits`, whose fraction also counts in ones.
      const uint32_t subtracted = 0x8000 + base - low.offset, one = e->dtype() == f16 ? 0x3c00 : 0x3f80;
      Value* sum =
          target_.narrow_fma(e->dtype(), builder_.CreateBitCast(bits, pair),
                             llvm::ConstantInt::get(pair, one), llvm::ConstantInt::get(pair, subtracted));
      words.push_back(builder_.CreateBitCast(sum, word_));
    }
    return words.empty() ? nullptr : as_bits(vector_of(builder_, words), e);
  }

  LlvmTarget& target_;
  llvm::function_ref<Value*(const Expr&)> emit_;
  Builder& builder_ = target_.builder();
  llvm::Type* word_ = builder_.getInt32Ty();
};

}  // namespace

Value* emit_packed(const Expr& e, LlvmTarget& target, llvm::function_ref<Value*(const Expr&)> emit) {
  return PackedEmitter(target, emit).run(e);
}

}  // namespace lanewise::codegen
