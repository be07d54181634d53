#pragma once

#include <cstdint>
#include <span>

#include "ir/support/op.h"
#include "ir/support/type.h"

// The one definition of arithmetic, shared by constant folding and the interpreter.
namespace lanewise::ir {

/// Floats use `real`, already rounded to their type. The rest use `integer`, extended by their sign.
struct Scalar {
  int64_t integer = 0;
  double real = 0;
};

int64_t floor_div(int64_t a, int64_t b);
int64_t floor_mod(int64_t a, int64_t b);
inline int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
inline int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

Scalar convert(Scalar value, DType from, DType to);
/// Applies a lane-wise `op`. `operand` is the type of the last operand.
Scalar apply(Op op, DType result, DType operand, std::span<const Scalar> operands);

Scalar read_scalar(DType type, const void* address);
void write_scalar(DType type, Scalar value, void* address);

/// The extremes of a type: the infinities for floats.
Scalar lowest(DType type);
Scalar highest(DType type);

}  // namespace lanewise::ir
