#pragma once

#include <cstdint>

#include "ir/support/op.h"
#include "ir/support/scalar.h"

// The manual's arithmetic on single numbers. It is written apart from ir/support/scalar.cpp, which it checks.
namespace lanewise::fuzz {

/// The bits of a float type's significand, its least positive value, and its greatest finite one.
struct Format {
  int digits = 0;
  double least = 0, greatest = 0;
};
Format format_of(DType type);

/// To the nearest value of a float type, by way of f32 if it is narrower.
double rounded(double x, DType type);
int64_t wrapped(uint64_t bits, DType type);
/// Truncates and saturates. NaN gives 0, or true.
int64_t to_integer(double x, DType type);
double to_float(int64_t x, DType from, DType to);

/// Unused operands are ignored. Comparisons give 0 or 1, and math functions come from the C library.
double float_operation(ir::Op op, DType type, double a, double b, double c);
int64_t integer_operation(ir::Op op, DType type, int64_t a, int64_t b);

}  // namespace lanewise::fuzz
