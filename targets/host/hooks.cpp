#include "targets/host/hooks.h"

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/math.h"
#include "ir/visit.h"
#include "targets/host/driver/abi.h"
#include "targets/host/matrix.h"
#include "targets/host/polls.h"
#include "targets/host/storage_floats.h"

namespace lanewise::targets::host {
namespace {

using codegen::Values;
using llvm::Value;

bool has_collectives(const ir::Launch& launch) {
  return ir::contains<ir::Barrier>(launch.body) || ir::contains<ir::Shuffle>(launch.body) ||
         ir::contains<ir::MatrixMultiply>(launch.body);
}

class Hooks final : public codegen::LlvmTarget {
 public:
  Hooks(llvm::Module& module, const Machine& machine)
      : LlvmTarget(module, {.wave_size = machine.wave_size, .has_narrow_fma = machine.has_tma}) {}

  /// Its uses have exact products, so a CPU needs neither the instruction nor a library.
  llvm::Value* narrow_fma(DType type, llvm::Value* a, llvm::Value* b, llvm::Value* c) override {
    codegen::LlvmArithmetic arithmetic(*this, 32);
    for (llvm::Value** operand : {&a, &b, &c}) *operand = arithmetic.convert(*operand, type, f32);
    return to_storage_float(type, builder().CreateFAdd(builder().CreateFMul(a, b), c));
  }

  codegen::KernelFrame begin_kernel(const ir::Launch& launch,
                                    llvm::ArrayRef<llvm::Type*> arguments) override {
    codegen::Builder& b = builder();
    llvm::Type* pointer = b.getPtrTy();
    // Prefixed, since a launch may have the name of a function in the C library.
    llvm::Function* kernel = begin_function("lanewise.kernel." + launch.name, {pointer, pointer});
    kernel->setVisibility(llvm::GlobalValue::HiddenVisibility);
    kernel->addFnAttr("warn-stack-size", std::to_string(frame_limit));
    export_entry(launch, kernel);

    thread_ = kernel->getArg(1);
    polls_.emplace(b, thread_);
    matrix_unit_ = make_matrix_unit(b, thread_);
    codegen::KernelFrame frame{.shared = field(pointer, offsetof(Thread, shared))};
    for (size_t n = 0; n < arguments.size(); ++n) {
      Value* address = b.CreateLoad(pointer, b.CreateConstGEP1_64(pointer, kernel->getArg(0), n));
      frame.arguments.push_back(b.CreateAlignedLoad(arguments[n], address, llvm::Align(1)));
    }
    return frame;
  }

  void end_kernel() override { polls_->finish(); }

  codegen::LlvmMatrixUnit& matrix_unit() override { return *matrix_unit_; }

  llvm::Instruction* block_id(int dimension) override {
    return field(builder().getInt32Ty(), offsetof(Thread, block_id) + sizeof(int32_t) * dimension);
  }

  llvm::Instruction* thread_id(int dimension) override {
    return field(builder().getInt32Ty(), offsetof(Thread, thread_id) + sizeof(int32_t) * dimension);
  }

  void barrier() override { call_driver(offsetof(Thread, barrier), builder().getVoidTy(), {thread_}); }

  void begin_trip(const ir::For& loop) override { polls_->begin_trip(loop); }

  Value* shuffle(const codegen::LaneExchange& exchange) override {
    return call_driver(offsetof(Thread, shuffle), builder().getInt32Ty(),
                       {thread_, exchange.word, exchange.source});
  }

  void print(const std::string& format, const Values& values) override {
    codegen::Builder& b = builder();
    Values arguments = {b.CreateGlobalString(format)};
    arguments.insert(arguments.end(), values.begin(), values.end());
    b.CreateCall(
        module().getOrInsertFunction("printf", llvm::FunctionType::get(b.getInt32Ty(), {b.getPtrTy()}, true)),
        arguments);
    b.CreateCall(module().getOrInsertFunction("fflush", b.getInt32Ty(), b.getPtrTy()),
                 {llvm::Constant::getNullValue(b.getPtrTy())});
  }

  // The same formulas as on CUDA, so that they are tested without a GPU.
  Value* math(ir::Op op, const Values& operands) override {
    codegen::Builder& b = builder();
    Value* x = operands.front();
    Value* one = llvm::ConstantFP::get(x->getType(), 1);
    if (op == ir::Op::Rsqrt) return b.CreateFDiv(one, b.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
    if (Value* result = codegen::inline_math(b, math_unit(), op, operands)) return result;
    return call_library(std::string(name_of(op)) + (x->getType()->isFloatTy() ? "f" : ""), operands);
  }

  codegen::MathUnit math_unit() override {
    return {.exp2 = [this](Value* x) { return call_library("exp2f", {x}); },
            .reciprocal =
                [this](Value* x) { return builder().CreateFDiv(llvm::ConstantFP::get(x->getType(), 1), x); }};
  }

  Value* from_half(Value* bits) override { return StorageFloats(builder()).from_half(bits); }
  Value* to_storage_float(DType type, Value* value) override {
    return StorageFloats(builder()).narrow(type, value);
  }

 private:
  llvm::Instruction* field(llvm::Type* type, size_t offset) {
    return builder().CreateLoad(type, builder().CreatePtrAdd(thread_, builder().getInt64(offset)));
  }

  Value* call_driver(size_t offset, llvm::Type* result, const Values& arguments) {
    return builder().CreateCall(llvm::FunctionType::get(result, codegen::types_of(arguments), false),
                                field(builder().getPtrTy(), offset), arguments);
  }

  void export_entry(const ir::Launch& launch, llvm::Function* kernel) {
    std::vector<llvm::Constant*> fields = {kernel};
    for (const int64_t value : std::initializer_list<int64_t>{
             launch.block[0], launch.block[1], launch.block[2], traits().wave_size, ir::shared_bytes(launch),
             has_collectives(launch), cpu_has_optional_fma()}) {
      fields.push_back(builder().getInt64(value));
    }
    llvm::Constant* contents = llvm::ConstantStruct::getAnon(fields);
    llvm::GlobalVariable* entry = module().getOrInsertGlobal(entry_prefix + launch.name, contents->getType());
    entry->setInitializer(contents);
    entry->setConstant(true);
  }

  Value* thread_ = nullptr;
  std::optional<Polls> polls_;
  std::unique_ptr<codegen::LlvmMatrixUnit> matrix_unit_;
};

}  // namespace

std::unique_ptr<codegen::LlvmTarget> make_hooks(llvm::Module& module, const Machine& machine) {
  return std::make_unique<Hooks>(module, machine);
}

}  // namespace lanewise::targets::host
