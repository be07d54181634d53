#include "targets/cuda/hooks.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <numbers>

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/math.h"
#include "codegen/llvm/module.h"
#include "ir/resources.h"
#include "ir/support/error.h"
#include "ir/support/wide_block.h"
#include "ir/visit.h"
#include "targets/cuda/early_launches.h"
#include "targets/cuda/fixups.h"
#include "targets/cuda/float8.h"
#include "targets/cuda/matrix.h"

namespace lanewise::targets::cuda {
namespace {

using codegen::Values;
using llvm::Value;
using namespace llvm::Intrinsic;  // NOLINT(google-build-using-namespace): ours all begin with nvvm_

/// Left alone, ptxas may spend a few registers more than a second block allows, or squeeze a window of
/// registers that was meant to hold loads in flight. Gives 1 where it is best left alone.
int blocks_to_fit(const ir::Launch& launch, const Machine& machine) {
  constexpr int64_t fewest_worth_it = 64, most_blocks = 16;
  const int64_t registers = ir::registers_of(ir::buffers_in(launch.body));
  // Warpgroups that hand registers to each other count on having the processor to themselves.
  if (registers < fewest_worth_it || uses_warpgroups(launch)) return 1;
  // Stencils, which have no shared memory, keep temporaries beside their windows.
  int64_t for_addresses = ir::shared_bytes(launch) == 0 ? 40 : 16;
  ir::for_each_stmt(launch.body, [&](const ir::Stmt& s) {
    if (ir::as<ir::For>(s) == nullptr) return;
    for (const ir::Expr& read : ir::loads_in(s))
      for_addresses += read->buffer->space == Space::global ? 4 : 0;
  });
  return static_cast<int>(
      std::min(ir::blocks_by_registers(machine, launch.threads(), registers + for_addresses), most_blocks));
}

int capability_of(const Machine& machine) { return std::stoi(machine.name.substr(std::size("sm_") - 1)); }

class Hooks final : public codegen::LlvmTarget {
 public:
  Hooks(llvm::Module& module, const Machine& machine, int ptx_version)
      : LlvmTarget(module, {.global_space = 1,
                            .has_narrow_fma = machine.has_tma,
                            .has_half_product = true,
                            .has_float8 = capability_of(machine) >= 90,
                            .has_async_copy = machine.has_async_copy,
                            .device_scope = "device"}),
        machine_(machine),
        ptx_version_(ptx_version) {}

  codegen::KernelFrame begin_kernel(const ir::Launch& launch,
                                    llvm::ArrayRef<llvm::Type*> arguments) override {
    std::vector<llvm::Type*> with_maps = arguments.vec();
    with_maps.resize(arguments.size() + ir::tensor_maps(launch).size(), builder().getPtrTy());
    llvm::Function* kernel = begin_gpu_kernel(launch, with_maps);
    matrix_unit_ = make_matrix_unit(builder(), launch);
    kernel->setCallingConv(llvm::CallingConv::PTX_Kernel);
    const auto [x, y, z] = launch.block;
    cluster_blocks_ = ir::wide_block::blocks_for(x);
    block_threads_ = x / cluster_blocks_;
    if (cluster_blocks_ > 1) kernel->addFnAttr("nvvm.cluster_dim", std::to_string(cluster_blocks_) + ",1,1");
    kernel->addFnAttr("nvvm.reqntid",
                      std::to_string(block_threads_) + "," + std::to_string(y) + "," + std::to_string(z));
    if (const int blocks = blocks_to_fit(launch, machine_); blocks > 1)
      kernel->addFnAttr("nvvm.minctasm", std::to_string(blocks));
    // ptxas moves a load that it knows to be read-only across anything.
    if (ir::contains<ir::ScheduleFence>(launch.body)) {
      for (llvm::Argument& argument : kernel->args()) argument.removeAttr(llvm::Attribute::NoAlias);
    }
    std::optional<int64_t> static_bytes;
    if (dynamic_shared_bytes(launch) == 0) static_bytes = ir::shared_bytes(launch);
    return {codegen::arguments_of(*kernel), declare_shared(launch, static_bytes)};
  }

  /// Costs one instruction slot. Fences stand only where whole blocks run together.
  void schedule_fence() override { builder().CreateIntrinsic(nvvm_bar_warp_sync, {builder().getInt32(-1)}); }
  codegen::LlvmMatrixUnit& matrix_unit() override { return *matrix_unit_; }

  Value* in_cluster_block(Value* shared, Value* block) override {
    return call(nvvm_mapa_shared_cluster, {shared, block});
  }

  llvm::Instruction* block_id(int dimension) override {
    if (cluster_blocks_ > 1 && dimension == 0) return call(nvvm_read_ptx_sreg_clusterid_x);
    return call(std::array{nvvm_read_ptx_sreg_ctaid_x, nvvm_read_ptx_sreg_ctaid_y,
                           nvvm_read_ptx_sreg_ctaid_z}[dimension]);
  }

  llvm::Instruction* thread_id(int dimension) override {
    if (cluster_blocks_ > 1) {
      Value* before = builder().CreateMul(call(nvvm_read_ptx_sreg_cluster_ctarank), number(block_threads_));
      return llvm::cast<llvm::Instruction>(builder().CreateAdd(before, call(nvvm_read_ptx_sreg_tid_x)));
    }
    return call(
        std::array{nvvm_read_ptx_sreg_tid_x, nvvm_read_ptx_sreg_tid_y, nvvm_read_ptx_sreg_tid_z}[dimension]);
  }

  void barrier() override {
    if (cluster_blocks_ == 1) return static_cast<void>(call(nvvm_barrier_cta_sync_aligned_all, {number(0)}));
    if (ptx_version_ < restricted_fence_ptx) {
      call(nvvm_barrier_cluster_arrive_aligned);
    } else {
      // A block only ever stores to its own shared memory. Releasing just that saves a fence of the whole
      // GPU.
      builder().CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(builder().getVoidTy(), false),
                                                "fence.release.sync_restrict::shared::cta.cluster;",
                                                "~{memory}", true));
      call(nvvm_barrier_cluster_arrive_relaxed_aligned);
    }
    call(nvvm_barrier_cluster_wait_aligned);
  }

  Value* shuffle(const codegen::LaneExchange& exchange) override {
    Value* everyone = builder().getInt32(0xffffffff);
    if (!exchange.xor_mask)
      return call(nvvm_shfl_sync_idx_i32, {everyone, exchange.word, exchange.source, number(31)});
    return call(nvvm_shfl_sync_bfly_i32, {everyone, exchange.word, number(*exchange.xor_mask), number(31)});
  }

  Value* from_float8(DType type, Value* bits) override { return widen_float8(builder(), type, bits); }
  Value* to_storage_float(DType type, Value* value) override {
    return is_float8(type) ? narrow_to_float8(builder(), type, value)
                           : LlvmTarget::to_storage_float(type, value);
  }

  /// Left to itself, ptxas takes an instruction for each constant.
  Value* mask_and_flip(Value* word, uint32_t mask, uint32_t flipped) override {
    return pure_instruction("lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r",
                            {word, number(mask), number(flipped)});
  }

  void async_copy(Value* to, Value* from, int bytes, Value* valid) override {
    // Only 16-byte copies may bypass L1.
    if (valid == builder().getTrue()) {
      call(bytes == 16  ? nvvm_cp_async_cg_shared_global_16
           : bytes == 8 ? nvvm_cp_async_ca_shared_global_8
                        : nvvm_cp_async_ca_shared_global_4,
           {to, from});
    } else {
      call(bytes == 16  ? nvvm_cp_async_cg_shared_global_16_s
           : bytes == 8 ? nvvm_cp_async_ca_shared_global_8_s
                        : nvvm_cp_async_ca_shared_global_4_s,
           {to, from, builder().CreateSelect(valid, number(bytes), number(0))});
    }
  }
  void async_commit() override { call(nvvm_cp_async_commit_group); }
  void async_wait(int pending) override { call(nvvm_cp_async_wait_group, {number(pending)}); }

  void print(const std::string& format, const Values& values) override {
    if (values.size() > 32) throw BuildError("CUDA prints at most 32 values on a line");
    codegen::Builder& b = builder();
    Value* slots = codegen::stack_slot(b, llvm::ArrayType::get(b.getInt64Ty(), values.size() + 1));
    for (size_t n = 0; n < values.size(); ++n)
      b.CreateStore(values[n], b.CreateConstGEP1_64(b.getInt64Ty(), slots, n));
    Value* text = b.CreateAddrSpaceCast(b.CreateGlobalString(format, "format$", 1), b.getPtrTy());
    b.CreateCall(module().getOrInsertFunction("vprintf", b.getInt32Ty(), b.getPtrTy(), b.getPtrTy()),
                 {text, slots});
  }

  Value* math(ir::Op op, const Values& operands) override {
    codegen::Builder& b = builder();
    Value* x = operands.front();
    const bool is_f32 = x->getType()->isFloatTy();
    if (op == ir::Op::Exp2 && is_f32) return b.CreateUnaryIntrinsic(nvvm_ex2_approx, x);
    if (op == ir::Op::Rsqrt && is_f32) return call(nvvm_rsqrt_approx_f, {x});
    if (op == ir::Op::Rsqrt)
      return b.CreateFDiv(llvm::ConstantFP::get(x->getType(), 1),
                          b.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
    if (Value* result = codegen::inline_math(b, math_unit(), op, operands)) return result;
    Value* result = call_libclc(op, operands);
    return op == ir::Op::Erfc && is_f32 ? with_erfc_tail(x, result) : result;
  }

  codegen::MathUnit math_unit() override {
    codegen::MathUnit unit{
        .exp2 = [this](Value* x) { return builder().CreateUnaryIntrinsic(nvvm_ex2_approx_ftz, x); },
        .reciprocal = [this](Value* x) { return call(nvvm_rcp_approx_ftz_f, {x}); },
        .saturate = [this](Value* x) { return call(nvvm_saturate_f, {x}); }};
    constexpr int first_with_tanh = 75;
    if (capability_of(machine_) >= first_with_tanh) unit.tanh = [this](Value* x) { return hardware_tanh(x); };
    return unit;
  }

 private:
  /// LLVM's own intrinsic would fold a constant to other bits than the instruction gives.
  Value* hardware_tanh(Value* x) { return pure_instruction("tanh.approx.f32 $0, $1;", "=f,f", {x}); }

  /// Its result has the type of its first operand.
  Value* pure_instruction(const char* text, const char* constraints, const Values& operands) {
    auto* type = llvm::FunctionType::get(operands[0]->getType(), codegen::types_of(operands), false);
    llvm::CallInst* result =
        builder().CreateCall(llvm::InlineAsm::get(type, text, constraints, false), operands);
    result->setDoesNotAccessMemory();
    result->setDoesNotThrow();
    result->addFnAttr(llvm::Attribute::WillReturn);
    return result;
  }

  /// libclc flushes subnormal results, so from 9 on the asymptotic series takes over.
  Value* with_erfc_tail(Value* x, Value* usual) {
    codegen::Builder& b = builder();
    const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    Value *z = b.CreateMinNum(x, real(11)), *square = b.CreateFMul(z, z),
          *minus_square = b.CreateFNeg(square);
    Value *inverse = b.CreateFDiv(real(1), square), *series = real(0);
    for (const double coefficient : {105.0 / 16, -15.0 / 8, 3.0 / 4, -1.0 / 2, 1.0})
      series = b.CreateFMA(series, inverse, real(coefficient));
    series = b.CreateFSub(series, b.CreateFMA(z, z, minus_square));  // what rounding took from the square
    Value* factor = b.CreateFDiv(b.CreateFMul(series, real(std::numbers::inv_sqrtpi)), z);
    Value* tail = b.CreateFMul(codegen::inline_math(b, math_unit(), ir::Op::Exp, {minus_square}), factor);
    return b.CreateSelect(b.CreateFCmpOGT(x, real(9)), tail, usual);
  }

  Value* call_libclc(ir::Op op, Values operands) {
    codegen::Builder& b = builder();
    Value* x = operands.front();
    const bool is_f64 = x->getType()->isDoubleTy();
    const std::string name(name_of(op));
    if (codegen::libclc_bitcode().empty()) {
      throw BuildError(name + " of " + (is_f64 ? "f64" : "f32") +
                       " on CUDA needs libclc, and Lanewise was built without it");
    }
    const auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
    // In f64, libclc 22 confuses overflow with underflow for huge exponents, and loses the sign of a zero.
    if (is_f64 && op == ir::Op::Pow)
      operands[1] = b.CreateMaximum(b.CreateMinimum(operands[1], real(0x1p64)), real(-0x1p64));
    const std::string types(operands.size(), is_f64 ? 'd' : 'f');
    Value* result = call_library("_Z" + std::to_string(name.size()) + name + types, operands);
    constexpr std::array odd = {ir::Op::Sin,   ir::Op::Erf,  ir::Op::Tan, ir::Op::Log1p,
                                ir::Op::Expm1, ir::Op::Asin, ir::Op::Atan};
    const bool is_odd = std::ranges::count(odd, op) > 0;
    return is_f64 && is_odd ? b.CreateSelect(b.CreateFCmpOEQ(x, real(0)), x, result) : result;
  }

  const Machine& machine_;
  int ptx_version_;
  std::unique_ptr<codegen::LlvmMatrixUnit> matrix_unit_;
  int cluster_blocks_ = 1, block_threads_ = 1;  // that make up a wide block, and the threads of each
};

}  // namespace

void emit_kernels(const ir::Program& program, const Machine& machine, int ptx_version, llvm::Module& module) {
  Hooks hooks(module, machine, ptx_version);
  codegen::emit_llvm(program, hooks);
  let_launches_start_early(program, module);
  for (llvm::Function& kernel : module) avoid_packed_integers(kernel);
}

int64_t dynamic_shared_bytes(const ir::Launch& launch) {
  const int64_t bytes = ir::shared_bytes(launch);
  return bytes > 49152 ? bytes : 0;
}

bool is_wide(const ir::Launch& launch) { return ir::wide_block::blocks_for(launch.block[0]) > 1; }

}  // namespace lanewise::targets::cuda
