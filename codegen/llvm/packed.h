#pragma once

#include "codegen/llvm/target.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// Shorter code, with the same bits, for values that lie several to a word: quantised weights as floats, and
/// arithmetic on pairs of 16-bit floats. Null, with nothing emitted, if `e` is none of these.
llvm::Value* emit_packed(const ir::Expr& e, LlvmTarget& target,
                         llvm::function_ref<llvm::Value*(const ir::Expr&)> emit);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
