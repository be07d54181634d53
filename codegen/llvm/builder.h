#pragma once

#include <llvm/IR/IRBuilder.h>

#include <vector>

// Small steps that the emitter and the targets all take with LLVM's builder.
#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

using Builder = llvm::IRBuilder<>;
using Values = std::vector<llvm::Value*>;

Values arguments_of(llvm::Function& function);
std::vector<llvm::Type*> types_of(const Values& values);

llvm::Value* vector_of(Builder& builder, const Values& lanes);
/// Does `operation` on scalars: on the operands themselves, or on each of their lanes in turn. The result has
/// the type of the first.
llvm::Value* lane_by_lane(Builder& builder, const Values& operands,
                          llvm::function_ref<llvm::Value*(const Values&)> operation);

/// At the start of the function that the builder is in, so that no loop repeats it.
llvm::AllocaInst* stack_slot(Builder& builder, llvm::Type* type);

}  // namespace lanewise::codegen
#pragma GCC visibility pop
