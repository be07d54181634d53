#pragma once

#include <llvm/IR/Module.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codegen/llvm/builder.h"
#include "ir/program.h"

// Nothing that names an LLVM type is exported, so that another LLVM can share the process.
#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

class LlvmMatrixUnit;

/// What the body of a kernel starts from.
struct KernelFrame {
  Values arguments;
  llvm::Value* shared = nullptr;  // the block's shared memory, on a 16-byte boundary
};

/// The address `base + offset + constant`, in bytes.
struct Address {
  llvm::Value* base = nullptr;
  /// If present, an i32 below `offset_limit`, and `base` is the same for every thread.
  llvm::Value* offset = nullptr;
  int64_t constant = 0;

  static constexpr int64_t offset_limit = int64_t{1} << 30;
  llvm::Value* pointer(Builder& builder) const;
  /// With as much of the constant moved to the base as leaves the rest fitting any instruction's immediate.
  Address with_small_constant(Builder& builder) const;
};

/// An exchange of 32 bits between the lanes of a wave.
struct LaneExchange {
  llvm::Value* word = nullptr;
  llvm::Value* source = nullptr;  // the lane to read, which always exists
  std::optional<int> xor_mask;    // if present, `source` is just the lane xor this
};

/// The special-function instructions that the f32 math functions are built on.
struct MathUnit {
  using Instruction = std::function<llvm::Value*(llvm::Value*)>;
  Instruction exp2;        // within 2 ulp; may flush subnormals
  Instruction reciprocal;  // within 1 ulp; may flush subnormals
  // Not every target has these.
  Instruction saturate;  // clamps to [0, 1], NaN giving 0
  Instruction tanh;      // within a relative error of 2^-11
};

/// All that differs between CUDA, ROCm and the host. One object serves one module.
///
/// In registers storage floats are integers, and bools are i1.
class LlvmTarget {
 public:
  struct Traits {
    int wave_size = 32;
    unsigned global_space = 0;
    bool has_scalar_base = false;   // global accesses take a uniform base and a 32-bit offset
    bool has_vector_sums = false;   // a matrix instruction's sums are one value, in neighbouring registers
    bool has_narrow_fma = false;    // of pairs of f16 or bf16
    bool has_half_product = false;  // of pairs of f16
    bool has_float8 = false;        // conversions; if not, no Cast has such a type
    bool has_async_copy = false;    // if not, an AsyncCopy is a load and a store
    const char* device_scope = "";  // LLVM's name for all threads of the device, as the scope of an atomic
  };

  LlvmTarget(llvm::Module& module, Traits traits)
      : module_(module), builder_(module.getContext()), traits_(traits) {}
  virtual ~LlvmTarget() = default;
  LlvmTarget(const LlvmTarget&) = delete;
  LlvmTarget& operator=(const LlvmTarget&) = delete;

  Builder& builder() { return builder_; }
  [[nodiscard]] const Traits& traits() const { return traits_; }

  /// Adds the launch's entry point to the module, and leaves the builder in it.
  virtual KernelFrame begin_kernel(const ir::Launch& launch, llvm::ArrayRef<llvm::Type*> arguments) = 0;
  /// Once its code is complete.
  virtual void end_kernel() {}
  virtual LlvmMatrixUnit& matrix_unit() = 0;
  /// These two give an i32.
  virtual llvm::Instruction* block_id(int dimension) = 0;
  virtual llvm::Instruction* thread_id(int dimension) = 0;
  virtual void barrier() = 0;
  virtual llvm::Value* shuffle(const LaneExchange& exchange) = 0;
  /// As printf. Each value is an i64 or a double.
  virtual void print(const std::string& format, const Values& values) = 0;
  /// A library function of scalar floats or doubles.
  virtual llvm::Value* math(ir::Op op, const Values& operands) = 0;
  virtual MathUnit math_unit() = 0;

  /// Between f32 and the bits of a storage float; scalars or vectors.
  virtual llvm::Value* from_half(llvm::Value* bits);
  virtual llvm::Value* from_float8(DType type, llvm::Value* bits);
  virtual llvm::Value* to_storage_float(DType type, llvm::Value* value);
  /// Of the bits of vectors of f16 or bf16, if the traits allow it.
  virtual llvm::Value* narrow_fma(DType type, llvm::Value* a, llvm::Value* b, llvm::Value* c);
  /// `(word & mask) ^ flipped`
  virtual llvm::Value* mask_and_flip(llvm::Value* word, uint32_t mask, uint32_t flipped) {
    return builder_.CreateXor(builder_.CreateAnd(word, mask), flipped);
  }
  virtual void schedule_fence() {}
  /// Comes before the body of each loop.
  virtual void begin_trip(const ir::For& /*loop*/) {}
  /// The same place in the shared memory of another block of the cluster, whose rank is an i32. A target that
  /// runs a wide block whole has only the one.
  virtual llvm::Value* in_cluster_block(llvm::Value* shared, llvm::Value* /*block*/) { return shared; }

  /// Starts a copy that gives zeros where `valid` is false.
  virtual void async_copy(llvm::Value* /*to*/, llvm::Value* /*from*/, int /*bytes*/, llvm::Value* /*valid*/) {
  }
  virtual void async_commit() {}
  virtual void async_wait(int /*pending*/) {}

  /// Global accesses under a predicate that differs between threads, where the target has something cheaper
  /// than a branch. If not, they return null and false.
  virtual llvm::Value* masked_load(llvm::Type* /*type*/, const Address& /*from*/,
                                   llvm::Value* /*predicate*/) {
    return nullptr;
  }
  virtual bool masked_store(llvm::Value* /*value*/, const Address& /*to*/, llvm::Value* /*predicate*/) {
    return false;
  }

 protected:
  llvm::Module& module() { return module_; }
  llvm::Value* number(uint32_t value) { return builder_.getInt32(value); }
  /// An intrinsic that is not overloaded.
  llvm::CallInst* call(llvm::Intrinsic::ID id, const Values& operands = {}) {
    return builder_.CreateIntrinsic(id, {}, operands);
  }
  /// Adds a function that returns nothing, and moves the builder into it.
  llvm::Function* begin_function(const std::string& name, llvm::ArrayRef<llvm::Type*> arguments);
  /// The same for a GPU's kernel, whose pointers say what the launch guarantees.
  llvm::Function* begin_gpu_kernel(const ir::Launch& launch, llvm::ArrayRef<llvm::Type*> arguments);
  /// Shared memory in address space 3. Without `bytes`, it is sized at the launch.
  llvm::Value* declare_shared(const ir::Launch& launch, std::optional<int64_t> bytes);
  /// Calls a function without effects whose result has the type of its operands.
  llvm::Value* call_library(const std::string& name, const Values& operands);

 private:
  llvm::Module& module_;
  Builder builder_;
  Traits traits_;
};

}  // namespace lanewise::codegen
#pragma GCC visibility pop
