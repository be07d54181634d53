#pragma once

#include "codegen/llvm/target.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// Exp, Expm1, Log, Log2, Log1p, Pow, Tanh or Erf of scalar f32, without branches or tables. Null for
/// anything else. docs/math.md has the error bounds.
llvm::Value* inline_math(Builder& builder, const MathUnit& unit, ir::Op op, const Values& operands);

/// Exp2, Tanh or Div of scalar f32, where ir/approximate.h allows an approximation.
llvm::Value* approximate_math(Builder& builder, const MathUnit& unit, ir::Op op, const Values& operands);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
