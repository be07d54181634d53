#pragma once

#include <functional>

#include "codegen/llvm/target.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// The special-function instructions that the f32 math functions are built on.
struct MathUnit {
  using Instruction = std::function<llvm::Value*(llvm::Value*)>;
  Instruction exp2;        // within 2 ulp; may flush subnormals
  Instruction reciprocal;  // within 1 ulp; may flush subnormals
  Instruction saturate;    // clamps to [0, 1], NaN giving 0
};

/// Exp, Log, Log2, Tanh or Erf of a scalar f32, without branches or tables. Null for anything else.
/// docs/math.md has the error bounds.
llvm::Value* inline_math(Builder& builder, const MathUnit& unit, ir::Op op, llvm::Value* x);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
