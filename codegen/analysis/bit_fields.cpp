#include "codegen/analysis/bit_fields.h"

#include <bit>

namespace lanewise::codegen {
namespace {

using namespace ir;

int64_t ones(int bits) { return (int64_t{1} << bits) - 1; }
int64_t sign_of(int bits) { return int64_t{1} << (bits - 1); }

/// Its top bit is flipped, and that bit's weight is subtracted.
bool is_twos_complement(const BitField& field) {
  return field.flipped == sign_of(field.bits) && field.offset == -field.flipped;
}
bool is_plain(const BitField& field) { return field.flipped == 0 && field.offset == 0; }

bool fits(const BitField& field, DType type) {
  const int bits = 8 * size_of(type);
  const int64_t lowest = is_signed(type) ? -sign_of(std::min(bits, 48)) : 0;
  return field.offset >= lowest && field.offset + ones(field.bits) <= lowest + ones(std::min(bits, 48));
}

std::optional<int64_t> constant_in(const Expr& e, int lane) {
  const Expr& own = e->op == Op::Pack ? e->args[lane] : e;
  constexpr int64_t largest = int64_t{1} << 32;
  if (own->op != Op::Const || own->value.integer < -largest || own->value.integer > largest)
    return std::nullopt;
  return own->value.integer;
}

std::optional<BitField> with_constant(BitField field, Op op, int64_t number) {
  if (op == Op::Add || op == Op::Sub) {
    field.offset += op == Op::Add ? number : -number;
    return field;
  }
  const bool has_sign = is_twos_complement(field);
  if (!has_sign && !is_plain(field)) return std::nullopt;
  const bool is_within = number >= 0 && number <= ones(field.bits);
  if (op == Op::And && number > 0 && is_within && std::has_single_bit(static_cast<uint64_t>(number + 1)))
    return BitField{field.source, field.shift, std::popcount(static_cast<uint64_t>(number))};
  if (op == Op::And && !has_sign && (number & ones(field.bits)) == ones(field.bits)) return field;
  if (op == Op::Xor && !has_sign && is_within) return BitField{field.source, field.shift, field.bits, number};
  if (op != Op::Shr || number < 0 || number >= field.bits) return std::nullopt;
  const int count = static_cast<int>(number), bits = field.bits - count;
  const int64_t sign = has_sign ? sign_of(bits) : 0;
  return BitField{field.source, field.shift + count, bits, sign, -sign};
}

std::optional<BitField> from_operands(const Expr& e, int lane, int depth);

std::optional<BitField> field_of(const Expr& e, int lane, int depth) {
  if (!is_integer(e->dtype()) || e->dtype() == DType::index) return std::nullopt;
  std::optional<BitField> field = depth > 0 ? from_operands(e, lane, depth - 1) : std::nullopt;
  if (field && fits(*field, e->dtype())) return field;
  const int bits = 8 * size_of(e->dtype());
  if (bits > 32) return std::nullopt;
  const int64_t sign = is_signed(e->dtype()) ? sign_of(bits) : 0;
  return BitField{e, lane * bits, bits, sign, -sign};
}

std::optional<BitField> from_operands(const Expr& e, int lane, int depth) {
  if (e->op == Op::Pack) return field_of(e->args[lane], 0, depth);
  if (e->op == Op::Extract) return field_of(e->args[0], static_cast<int>(e->value.integer), depth);
  if (e->op == Op::Cast) return field_of(e->args[0], lane, depth);
  if (e->args.size() != 2 || !is_lanewise(e->op)) return std::nullopt;
  const bool commutes = e->op == Op::And || e->op == Op::Xor || e->op == Op::Add;
  const size_t variable = commutes && constant_in(e->args[0], lane) ? 1 : 0;
  const std::optional<int64_t> number = constant_in(e->args[1 - variable], lane);
  const std::optional<BitField> field = number ? field_of(e->args[variable], lane, depth) : std::nullopt;
  return field ? with_constant(*field, e->op, *number) : std::nullopt;
}

}  // namespace

std::optional<BitField> as_bit_field(const Expr& e, int lane) {
  constexpr int deepest = 12;
  return field_of(e, lane, deepest);
}

}  // namespace lanewise::codegen
