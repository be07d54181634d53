#include "targets/rocm/hooks.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/MemoryModelRelaxationAnnotations.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/TargetParser.h>
#include <llvm/Transforms/Utils/AMDGPUEmitPrintf.h>

#include "codegen/llvm/math.h"
#include "ir/visit.h"
#include "targets/rocm/buffers.h"
#include "targets/rocm/matrix.h"

namespace lanewise::targets::rocm {
namespace {

using codegen::Address;
using codegen::Values;
using llvm::Value;
using namespace llvm::Intrinsic;  // NOLINT(google-build-using-namespace): ours all begin with amdgcn_

// Controls of DPP, which lets an instruction read an operand from another lane.
constexpr int dpp_xor_7 = 0x141, dpp_xor_8 = 0x128, dpp_xor_15 = 0x140;
constexpr int dpp_xor_in_quad(int mask) { return 0xe4 ^ (mask * 0x55); }

/// In each half of a wave, ds_swizzle reads lane `(own & bits[4:0] | bits[9:5]) ^ bits[14:10]`. Unlike
/// ds_bpermute, it needs no register for an address.
constexpr int swizzle_xor(int mask) { return mask << 10 | 0x1f; }

class Hooks final : public codegen::LlvmTarget {
 public:
  Hooks(llvm::Module& module, const Machine& machine)
      : LlvmTarget(module, {.wave_size = machine.wave_size,
                            .global_space = 1,
                            .has_scalar_base = true,
                            .has_vector_sums = true,
                            .has_half_product = true,
                            .device_scope = "agent"}),
        generation_(isa_version(machine) / 1000),
        is_rdna_(generation_ >= 10),
        has_one_register_file_(machine.max_registers == 512),
        narrows_to_bf16_(machine.name == "gfx950") {}

  codegen::KernelFrame begin_kernel(const ir::Launch& launch,
                                    llvm::ArrayRef<llvm::Type*> arguments) override {
    llvm::Function* kernel = begin_gpu_kernel(launch, arguments);
    kernel->setCallingConv(llvm::CallingConv::AMDGPU_KERNEL);
    kernel->setVisibility(llvm::GlobalValue::ProtectedVisibility);
    const std::string threads = std::to_string(launch.threads());
    kernel->addFnAttr("amdgpu-flat-work-group-size", threads + "," + threads);
    kernel->addFnAttr("uniform-work-group-size", "true");
    // Two waves on a SIMD have 256 registers each, and LLVM would set half of those aside as AGPRs.
    if (has_one_register_file_ && launch.threads() > 256) kernel->addFnAttr("amdgpu-agpr-alloc", "0");
    std::vector<llvm::Metadata*> sizes;
    for (const int size : launch.block)
      sizes.push_back(llvm::ConstantAsMetadata::get(builder().getInt32(size)));
    kernel->setMetadata("reqd_work_group_size", llvm::MDNode::get(module().getContext(), sizes));
    decline_unused_inputs(*kernel, launch);
    return {codegen::arguments_of(*kernel), declare_shared(launch, ir::shared_bytes(launch))};
  }

  codegen::LlvmMatrixUnit& matrix_unit() override { return matrix_unit_; }

  llvm::Instruction* block_id(int dimension) override {
    return call(std::array{amdgcn_workgroup_id_x, amdgcn_workgroup_id_y, amdgcn_workgroup_id_z}[dimension]);
  }

  llvm::Instruction* thread_id(int dimension) override {
    return call(std::array{amdgcn_workitem_id_x, amdgcn_workitem_id_y, amdgcn_workitem_id_z}[dimension]);
  }

  void barrier() override {
    fence_lds(llvm::AtomicOrdering::Release);
    wait_for_lds();
    call(amdgcn_s_barrier);
    fence_lds(llvm::AtomicOrdering::Acquire);
  }

  // By the end of a step, the fragments that it read ahead have arrived. One wait for them all saves a wait
  // for each in the next step; it vanishes if nothing is pending.
  void schedule_fence() override {
    call(amdgcn_sched_barrier, {number(0)});
    fence_lds(llvm::AtomicOrdering::Release);
    call(amdgcn_sched_barrier, {number(0)});
  }

  Value* shuffle(const codegen::LaneExchange& exchange) override {
    if (exchange.xor_mask && *exchange.xor_mask < 32) return shuffle_xor(exchange.word, *exchange.xor_mask);
    return call(amdgcn_ds_bpermute, {builder().CreateShl(exchange.source, 2), exchange.word});
  }

  Value* masked_load(llvm::Type* type, const Address& from, Value* predicate) override {
    if (!suits_buffer(type, from)) return nullptr;
    const auto [base, offset] = in_buffer(from, predicate);
    return buffer_load(builder(), type, base, offset);
  }

  bool masked_store(Value* value, const Address& to, Value* predicate) override {
    if (!suits_buffer(value->getType(), to)) return false;
    const auto [base, offset] = in_buffer(to, predicate);
    buffer_store(builder(), value, base, offset);
    return true;
  }

  void print(const std::string& format, const Values& values) override {
    Values arguments = {builder().CreateAddrSpaceCast(builder().CreateGlobalString(format, "format$", 4),
                                                      builder().getPtrTy())};
    arguments.insert(arguments.end(), values.begin(), values.end());
    llvm::emitAMDGPUPrintfCall(builder(), arguments, /*isBuffered=*/false);
  }

  Value* math(ir::Op op, const Values& operands) override {
    if (Value* result = codegen::inline_math(builder(), math_unit(), op, operands)) return result;
    const bool is_f32 = operands.front()->getType()->isFloatTy();
    return call_library("__ocml_" + std::string(name_of(op)) + (is_f32 ? "_f32" : "_f64"), operands);
  }

  /// Without an instruction for it, LLVM would also keep the payload of a NaN.
  Value* to_storage_float(DType type, Value* value) override {
    if (type != bf16 || narrows_to_bf16_) return LlvmTarget::to_storage_float(type, value);
    codegen::Builder& b = builder();
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
    const auto narrow = [&](Value* x) {
      Value* bits = b.CreateBitCast(x, b.getInt32Ty());
      Value* rounded = b.CreateAdd(b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, 16), 1), bits), number(0x7fff));
      Value* word = b.CreateSelect(b.CreateFCmpUNO(x, x), number(0x7fff0000), rounded);
      return b.CreateExtractElement(b.CreateBitCast(word, llvm::FixedVectorType::get(b.getInt16Ty(), 2)), 1);
    };
    if (vector == nullptr) return narrow(value);
    Values lanes;
    for (unsigned n = 0; n < vector->getNumElements(); ++n)
      lanes.push_back(narrow(b.CreateExtractElement(value, n)));
    return codegen::vector_of(b, lanes);
  }

  codegen::MathUnit math_unit() override {
    return {.exp2 = [this](Value* x) { return builder().CreateUnaryIntrinsic(amdgcn_exp2, x); },
            .reciprocal = [this](Value* x) { return builder().CreateUnaryIntrinsic(amdgcn_rcp, x); }};
  }

 private:
  /// Each of these would cost registers, or hidden arguments to set up at every launch.
  static void decline_unused_inputs(llvm::Function& kernel, const ir::Launch& launch) {
    std::vector<std::string> inputs = {"heap-ptr", "multigrid-sync-arg", "default-queue",
                                       "completion-action"};
    if (!ir::contains<ir::Print>(launch.body)) {
      inputs.insert(inputs.end(),
                    {"dispatch-ptr", "dispatch-id", "queue-ptr", "implicitarg-ptr", "hostcall-ptr",
                     "lds-kernel-id", "flat-scratch-init", "cluster-id-x", "cluster-id-y", "cluster-id-z"});
    }
    for (int d = 1; d < 3; ++d) {
      if (launch.block[d] == 1) inputs.push_back(std::string("workitem-id-") + "xyz"[d]);
      if (launch.grid[d]->range.high <= 1) inputs.push_back(std::string("workgroup-id-") + "xyz"[d]);
    }
    for (const std::string& input : inputs) kernel.addFnAttr("amdgpu-no-" + input);
  }

  /// A plain fence would also wait for the global loads that are meant to stay in flight.
  void fence_lds(llvm::AtomicOrdering ordering) {
    llvm::LLVMContext& context = module().getContext();
    builder()
        .CreateFence(ordering, context.getOrInsertSyncScopeID("workgroup"))
        ->setMetadata(llvm::LLVMContext::MD_mmra,
                      llvm::MMRAMetadata::getTagMD(context, "amdgpu-synchronize-as", "local"));
  }

  /// LLVM drops a fence's wait if nothing is pending when it first gets there, which at the head of a loop is
  /// before it has seen the back edge (llvm-project pull request 220356). It keeps one that is spelled out.
  void wait_for_lds() {
    // lgkmcnt(0), with the other counters at their greatest.
    constexpr int before_gfx11 = 0xc07f, on_gfx11 = 0xfc07;
    if (generation_ >= 12) {
      call(amdgcn_s_wait_dscnt, {builder().getInt16(0)});
    } else {
      call(amdgcn_s_waitcnt, {number(generation_ == 11 ? on_gfx11 : before_gfx11)});
    }
  }

  /// By the instructions that have the pattern built in, which reach across 32 lanes.
  Value* shuffle_xor(Value* word, int operand) {
    if (operand >= 16) {
      return is_rdna_ ? from_other_row(word, operand - 16)
                      : call(amdgcn_ds_swizzle, {word, number(swizzle_xor(operand))});
    }
    if (operand >= 4) {
      const int coarse = operand < 8 ? 7 : operand < 12 ? 8 : 15;
      word = dpp(word, coarse == 7 ? dpp_xor_7 : coarse == 8 ? dpp_xor_8 : dpp_xor_15);
      operand ^= coarse;
    }
    return operand == 0 ? word : dpp(word, dpp_xor_in_quad(operand));
  }

  /// Reads across the two rows of 16 lanes, at the lane's own position xor `mask`.
  Value* from_other_row(Value* word, uint32_t mask) {
    codegen::Builder& b = builder();
    // A digit for each lane. Held in scalar registers, they do not lengthen every use by a literal.
    const auto sources = [&](uint32_t digits) {
      auto* type = llvm::FunctionType::get(b.getInt32Ty(), {b.getInt32Ty()}, false);
      llvm::CallInst* held =
          b.CreateCall(llvm::InlineAsm::get(type, "", "=s,0", false), number(digits ^ (mask * 0x11111111)));
      held->setDoesNotAccessMemory();
      return held;
    };
    return b.CreateIntrinsic(
        amdgcn_permlanex16, {word->getType()},
        {word, word, sources(0x76543210), sources(0xfedcba98), b.getFalse(), b.getFalse()});
  }

  /// A move in which every lane has a source can merge into the instruction that uses it.
  Value* dpp(Value* word, int control) {
    return builder().CreateIntrinsic(amdgcn_update_dpp, {word->getType()},
                                     {llvm::PoisonValue::get(word->getType()), word, number(control),
                                      number(15), number(15), builder().getTrue()});
  }

  /// Only the forms of buffer access that have been run; see docs/rocm.md.
  [[nodiscard]] bool suits_buffer(llvm::Type* type, const Address& address) const {
    return address.offset && !is_rdna_ && type->getPrimitiveSizeInBits() >= 32;
  }

  /// A base and an offset, which a false predicate moves out of the buffer's range.
  std::pair<Value*, Value*> in_buffer(const Address& address, Value* predicate) {
    const auto [base, offset, immediate] = address.with_small_constant(builder());
    Value* checked = builder().CreateSelect(predicate, offset, number(buffer_end));
    return {base, builder().CreateNUWAdd(checked, number(immediate))};
  }

  int generation_;  // 9 for gfx942
  bool is_rdna_, has_one_register_file_, narrows_to_bf16_;
  MatrixUnit matrix_unit_{builder()};
};

}  // namespace

std::unique_ptr<codegen::LlvmTarget> make_hooks(llvm::Module& module, const Machine& machine) {
  return std::make_unique<Hooks>(module, machine);
}

int isa_version(const Machine& machine) {
  const llvm::AMDGPU::IsaVersion isa = llvm::AMDGPU::getIsaVersion(machine.name);
  return static_cast<int>(isa.Major * 1000 + isa.Minor * 100 + isa.Stepping);
}

}  // namespace lanewise::targets::rocm
