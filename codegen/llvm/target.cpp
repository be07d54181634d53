#include "codegen/llvm/target.h"

#include "ir/visit.h"

#include "ir/support/error.h"

namespace lanewise::codegen {

llvm::Value* Address::pointer(Builder& builder) const {
  llvm::Value* result = base;
  if (offset) result = builder.CreatePtrAdd(result, builder.CreateZExt(offset, builder.getInt64Ty()));
  if (constant != 0) result = builder.CreatePtrAdd(result, builder.getInt64(constant));
  return result;
}

Address Address::with_small_constant(Builder& builder) const {
  const int64_t immediate = ir::floor_mod(constant, 2048);
  return {Address{.base = base, .constant = constant - immediate}.pointer(builder), offset, immediate};
}

llvm::Value* LlvmTarget::from_half(llvm::Value* bits) {
  llvm::Type* type = bits->getType();
  return builder_.CreateFPExt(builder_.CreateBitCast(bits, type->getWithNewType(builder_.getHalfTy())),
                              type->getWithNewType(builder_.getFloatTy()));
}

llvm::Value* LlvmTarget::from_float8(DType /*type*/, llvm::Value* /*bits*/) {
  ir::internal_error("the target cannot convert 8-bit floats");
}

llvm::Value* LlvmTarget::to_storage_float(DType type, llvm::Value* value) {
  llvm::Type* narrow = type == f16 ? builder_.getHalfTy() : builder_.getBFloatTy();
  return builder_.CreateBitCast(builder_.CreateFPTrunc(value, value->getType()->getWithNewType(narrow)),
                                value->getType()->getWithNewType(builder_.getInt16Ty()));
}

llvm::Value* LlvmTarget::narrow_fma(DType type, llvm::Value* a, llvm::Value* b, llvm::Value* c) {
  llvm::Type* floats =
      a->getType()->getWithNewType(type == f16 ? builder_.getHalfTy() : builder_.getBFloatTy());
  for (llvm::Value** operand : {&a, &b, &c}) *operand = builder_.CreateBitCast(*operand, floats);
  return builder_.CreateBitCast(builder_.CreateFMA(a, b, c), floats->getWithNewType(builder_.getInt16Ty()));
}

llvm::Function* LlvmTarget::begin_function(const std::string& name, llvm::ArrayRef<llvm::Type*> arguments) {
  auto* type = llvm::FunctionType::get(builder_.getVoidTy(), arguments, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_);
  function->setDoesNotThrow();
  function->setDoesNotRecurse();
  function->addFnAttr("no-builtins");
  builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "entry", function));
  return function;
}

llvm::Function* LlvmTarget::begin_gpu_kernel(const ir::Launch& launch,
                                             llvm::ArrayRef<llvm::Type*> arguments) {
  llvm::Function* kernel = begin_function(launch.name, arguments);
  kernel->setConvergent();
  for (unsigned n = 0; n < launch.buffers.size(); ++n) {
    const ir::Buffer& buffer = launch.buffers[n];
    llvm::Argument* pointer = kernel->getArg(n);
    pointer->addAttr(llvm::Attribute::getWithAlignment(module_.getContext(), llvm::Align(buffer->alignment)));
    if (buffer->may_alias) continue;
    pointer->addAttr(llvm::Attribute::NoAlias);
    if (!ir::writes_to(launch.body, buffer)) pointer->addAttr(llvm::Attribute::ReadOnly);
  }
  return kernel;
}

llvm::Value* LlvmTarget::declare_shared(const ir::Launch& launch, std::optional<int64_t> bytes) {
  if (bytes == 0) return llvm::PoisonValue::get(builder_.getPtrTy(3));
  auto* type = llvm::ArrayType::get(builder_.getInt8Ty(), bytes.value_or(0));
  const auto linkage = bytes ? llvm::GlobalValue::InternalLinkage : llvm::GlobalValue::ExternalLinkage;
  auto* memory =  // the module owns it
      new llvm::GlobalVariable(module_, type, false, linkage, bytes ? llvm::UndefValue::get(type) : nullptr,
                               launch.name + "$shared", nullptr, llvm::GlobalValue::NotThreadLocal, 3);
  int alignment = 16;
  for (const ir::Buffer& buffer : ir::buffers_in(launch, shared))
    alignment = std::max(alignment, buffer->alignment);
  memory->setAlignment(llvm::Align(alignment));
  return memory;
}

llvm::Value* LlvmTarget::call_library(const std::string& name, const Values& operands) {
  llvm::Type* type = operands.front()->getType();
  const std::vector<llvm::Type*> types(operands.size(), type);
  llvm::CallInst* result = builder_.CreateCall(
      module_.getOrInsertFunction(name, llvm::FunctionType::get(type, types, false)), operands);
  result->setDoesNotAccessMemory();
  result->setDoesNotThrow();
  result->addFnAttr(llvm::Attribute::WillReturn);
  return result;
}

}  // namespace lanewise::codegen
