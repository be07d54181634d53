#include "codegen/analysis/float8_casts.h"

#include "ir/support/float8.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

Expr like(const Expr& model, double value) {
  return broadcast(constant(model->dtype(), value), model->type.lanes);
}
Expr masked(const Expr& bits, uint32_t mask) { return binary(Op::And, bits, like(bits, mask)); }
Expr left(const Expr& bits, int count) { return binary(Op::Shl, bits, like(bits, count)); }
Expr right(const Expr& bits, int count) { return binary(Op::Shr, bits, like(bits, count)); }

/// By way of f16, whose top byte f8e5m2 is.
Expr widened(const Expr& narrow) {
  const Expr top = left(cast(u16, bitcast(u8, narrow)), 8);
  if (narrow->dtype() == f8e5m2) return cast(f32, bitcast(f16, top));
  // The exponent gains a leading bit. Only NaN carries into that, and is then NaN in f16 too.
  const Expr bits = masked(bitcast(u16, right(bitcast(i16, top), 1)), 0xbf80);
  const Expr half = cast(f32, bitcast(f16, bits || masked(bits + like(bits, 0x80), 0x4000)));
  return half * like(half, 1 << (format_of(f8e5m2).bias - format_of(f8e4m3).bias));
}

Expr narrowed(DType type, const Expr& value) {
  constexpr int f32_fraction_bits = 23, f32_bias = 127;
  const auto [fraction_bits, bias, overflow] = format_of(type);
  const int dropped = f32_fraction_bits - fraction_bits;
  const Expr bits = bitcast(u32, value), size = masked(bits, 0x7fffffff);
  const auto power_of_two = [&](int exponent) {
    return like(bits, (exponent + f32_bias) << f32_fraction_bits);
  };
  const Expr normal = right(
      size - power_of_two(-bias) + like(bits, (1 << (dropped - 1)) - 1) + masked(right(size, dropped), 1),
      dropped);
  const Expr large = power_of_two(1 - bias + dropped);  // a sum with it is rounded as subnormals are
  const Expr subnormal = bitcast(u32, bitcast(f32, size) + bitcast(f32, large)) - large;
  const Expr magnitude = select(lt(size, power_of_two(1 - bias)), subnormal,
                                select(lt(power_of_two(f32_bias + 1), size), like(bits, Float8Format::nan),
                                       minimum(normal, like(bits, overflow))));
  return bitcast(type, cast(u8, magnitude || masked(right(bits, 24), Float8Format::sign)));
}

}  // namespace

Launch without_float8_casts(Launch launch) {
  bool has_any = false;
  for_each_node(launch.body, [&](const Expr& e) { has_any |= is_float8(e->dtype()); });
  if (!has_any) return launch;
  launch.body = Rewriter([](const Expr& e) {
    if (e->op != Op::Cast) return e;
    if (is_float8(e->dtype())) return narrowed(e->dtype(), e->args[0]);
    return is_float8(e->args[0]->dtype()) ? widened(e->args[0]) : e;
  })(launch.body);
  return launch;
}

}  // namespace lanewise::codegen
