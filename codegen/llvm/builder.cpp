#include "codegen/llvm/builder.h"

namespace lanewise::codegen {

using llvm::Value;

Values arguments_of(llvm::Function& function) {
  Values arguments;
  for (llvm::Argument& argument : function.args()) arguments.push_back(&argument);
  return arguments;
}

std::vector<llvm::Type*> types_of(const Values& values) {
  std::vector<llvm::Type*> types;
  for (const Value* value : values) types.push_back(value->getType());
  return types;
}

Value* vector_of(Builder& builder, const Values& lanes) {
  Value* vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(lanes[0]->getType(), lanes.size()));
  for (size_t n = 0; n < lanes.size(); ++n) vector = builder.CreateInsertElement(vector, lanes[n], n);
  return vector;
}

Value* lane_by_lane(Builder& builder, const Values& operands,
                    llvm::function_ref<Value*(const Values&)> operation) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(operands.front()->getType());
  if (!vector) return operation(operands);
  Value* result = llvm::PoisonValue::get(vector);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    Values scalars;
    for (Value* operand : operands) scalars.push_back(builder.CreateExtractElement(operand, lane));
    result = builder.CreateInsertElement(result, operation(scalars), lane);
  }
  return result;
}

llvm::AllocaInst* stack_slot(Builder& builder, llvm::Type* type) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  return Builder(&entry, entry.begin()).CreateAlloca(type);
}

}  // namespace lanewise::codegen
