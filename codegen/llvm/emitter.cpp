#include "codegen/llvm/emitter.h"

#include <llvm/IR/ConstantRange.h>

#include <bit>

#include "codegen/analysis/float8_casts.h"
#include "codegen/llvm/matrix.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace lanewise::codegen {
namespace {

using ir::Expr;
using llvm::Value;

KernelFrame begin_kernel(LlvmTarget& target, const LlvmArithmetic& arithmetic, const ir::Launch& launch) {
  std::vector<llvm::Type*> types(launch.buffers.size(),
                                 target.builder().getPtrTy(target.traits().global_space));
  for (const ir::Parameter& parameter : launch.parameters)
    types.push_back(arithmetic.memory_type(parameter.var->type));
  return target.begin_kernel(launch, types);
}

/// Gives what was at `pointer`, except for a store.
Value* emit_atomic(LlvmTarget& target, const ir::Atomic& atomic, Value* pointer, Value* value) {
  using Update = llvm::AtomicRMWInst;
  Builder& builder = target.builder();
  const llvm::Align alignment(atomic.value->type.bytes());
  const auto relaxed = llvm::AtomicOrdering::Monotonic;
  const llvm::SyncScope::ID scope = builder.getContext().getOrInsertSyncScopeID(target.traits().device_scope);
  if (atomic.op > ir::AtomicOp::store) {
    const bool has_sign = is_signed(atomic.value->dtype());
    const Update::BinOp op = atomic.op == ir::AtomicOp::add       ? Update::Add
                             : atomic.op == ir::AtomicOp::minimum ? (has_sign ? Update::Min : Update::UMin)
                                                                  : (has_sign ? Update::Max : Update::UMax);
    return builder.CreateAtomicRMW(op, pointer, value, alignment, relaxed, scope);
  }
  if (atomic.op == ir::AtomicOp::store) {
    builder.CreateAlignedStore(value, pointer, alignment)->setAtomic(relaxed, scope);
    return value;
  }
  const auto load = [&] {
    llvm::LoadInst* found = builder.CreateAlignedLoad(value->getType(), pointer, alignment);
    found->setAtomic(relaxed, scope);
    return found;
  };
  if (atomic.op == ir::AtomicOp::load) return load();
  llvm::Function* kernel = builder.GetInsertBlock()->getParent();
  llvm::BasicBlock* again = llvm::BasicBlock::Create(builder.getContext(), "await", kernel);
  builder.CreateBr(again);
  builder.SetInsertPoint(again);
  target.begin_trip({.extent = ir::limits::extent, .body = ir::block({})});
  Value* found = load();
  llvm::BasicBlock* arrived = llvm::BasicBlock::Create(builder.getContext(), "arrived", kernel);
  builder.CreateCondBr(builder.CreateIsNull(found), again, arrived);
  builder.SetInsertPoint(arrived);
  return found;
}

/// The statements of one launch.
class KernelEmitter {
 public:
  KernelEmitter(LlvmTarget& target, const ir::Launch& launch)
      : target_(target),
        builder_(target.builder()),
        launch_(launch),
        arithmetic_(target, launch.index_bits),
        frame_(begin_kernel(target, arithmetic_, launch)),
        expressions_(target, arithmetic_, launch, frame_),
        matrices_(target, expressions_, launch) {}

  void emit_kernel() {
    for (size_t n = 0; n < launch_.parameters.size(); ++n) {
      const Expr& var = launch_.parameters[n].var;
      expressions_.define(
          var, {arithmetic_.from_memory(var->dtype(), frame_.arguments[launch_.buffers.size() + n])});
    }
    define_ids();
    emit(launch_.body);
    builder_.CreateRetVoid();
    expressions_.finish();
    target_.end_kernel();
  }

 private:
  static Value* below(llvm::Instruction* id, int64_t count) {
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(id)) {
      call->addRangeRetAttr(llvm::ConstantRange(llvm::APInt(32, 0), llvm::APInt(32, count)));
    }
    return id;
  }

  void define_id(const Expr& var, Value* id, bool divergent) {
    if (!var.defined() || var->op != ir::Op::Var) return;
    expressions_.define(var, {arithmetic_.convert(id, u32, DType::index), 0, divergent});
  }

  void define_ids() {
    constexpr int64_t most_blocks = std::numeric_limits<int32_t>::max();
    for (int d = 0; d < 3; ++d) {
      const int64_t blocks = std::min(launch_.grid[d]->range.high, most_blocks);
      define_id(launch_.block_ids[d], blocks > 1 ? below(target_.block_id(d), blocks) : builder_.getInt32(0),
                false);
      const int threads = launch_.block[d];
      thread_ids_[d] = threads > 1 ? below(target_.thread_id(d), threads) : builder_.getInt32(0);
      define_id(launch_.thread_ids[d], thread_ids_[d], threads > 1);
    }
  }

  void emit(const ir::Stmt& s) {
    expressions_.next_statement();
    std::visit([this](const auto& statement) { this->emit_statement(statement); }, s->value);
  }

  void emit_statement(const ir::Block& block) {
    expressions_.in_scope([&] {
      for (const ir::Stmt& s : block.body) emit(s);
    });
  }

  // Tested at the bottom, which is the form that LLVM's loop passes want.
  void emit_statement(const ir::For& loop) {
    Value* extent = expressions_.value(loop.extent);
    Value* zero = llvm::ConstantInt::get(extent->getType(), 0);
    Value* runs = loop.extent->range.low > 0 ? builder_.getTrue() : builder_.CreateICmpSGT(extent, zero);
    expressions_.guarded(runs, [&] {
      llvm::BasicBlock* before = builder_.GetInsertBlock();
      llvm::BasicBlock* top = expressions_.new_block("loop");
      builder_.CreateBr(top);
      expressions_.enter(top);
      llvm::PHINode* counter = builder_.CreatePHI(extent->getType(), 2);
      counter->addIncoming(zero, before);

      const int barriers_before = barriers_;
      expressions_.in_loop(loop.var, counter, [&] {
        target_.begin_trip(loop);
        emit(loop.body);
      });

      Value* next = builder_.CreateAdd(counter, llvm::ConstantInt::get(extent->getType(), 1), "", true, true);
      counter->addIncoming(next, builder_.GetInsertBlock());
      llvm::BasicBlock* done = expressions_.new_block("done");
      llvm::Instruction* latch = builder_.CreateCondBr(builder_.CreateICmpSLT(next, extent), top, done);
      // Unrolling across a barrier gains nothing, and costs registers and time in the driver.
      if (barriers_ != barriers_before) forbid_unrolling(*latch);
      expressions_.enter(done);
    });
  }

  static void forbid_unrolling(llvm::Instruction& latch) {
    llvm::LLVMContext& context = latch.getContext();
    llvm::Metadata* hint =
        llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
    loop->replaceOperandWith(0, loop);
    latch.setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  void emit_statement(const ir::If& branch) {
    Value* condition = expressions_.value(branch.condition);
    llvm::BasicBlock* then = expressions_.new_block("then");
    llvm::BasicBlock* after = expressions_.new_block("after");
    llvm::BasicBlock* otherwise = ir::is_empty(branch.otherwise) ? after : expressions_.new_block("else");
    builder_.CreateCondBr(condition, then, otherwise);
    const auto emit_side = [&](llvm::BasicBlock* block, const ir::Stmt& body) {
      expressions_.enter(block);
      expressions_.in_scope([&] { emit(body); });
      builder_.CreateBr(after);
    };
    emit_side(then, branch.then);
    if (otherwise != after) emit_side(otherwise, branch.otherwise);
    expressions_.enter(after);
  }

  void emit_statement(const ir::Let& let) { expressions_.define(let.var, expressions_.emit(let.value)); }
  void emit_statement(const ir::Store& store) { expressions_.store(store); }
  void emit_statement(const ir::AsyncCommit& /*commit*/) { target_.async_commit(); }
  void emit_statement(const ir::AsyncWait& wait) { target_.async_wait(wait.pending); }
  void emit_statement(const ir::ScheduleFence& /*fence*/) { target_.schedule_fence(); }

  void emit_statement(const ir::Barrier& barrier) {
    ++barriers_;
    if (!target_.matrix_unit().barrier(barrier)) target_.barrier();
  }

  void emit_statement(const ir::Atomic& atomic) {
    Value* value = expressions_.value(atomic.value);
    const Address place = expressions_.address(atomic.buffer, atomic.indices[0]);
    Value* predicate = expressions_.value(atomic.predicate);
    llvm::BasicBlock *before = builder_.GetInsertBlock(), *inside = nullptr;
    Value* found = nullptr;
    expressions_.guarded(predicate, [&] {
      found = emit_atomic(target_, atomic, place.pointer(builder_), value);
      inside = builder_.GetInsertBlock();
    });
    if (!atomic.var.defined()) return;
    if (builder_.GetInsertBlock() != inside) {
      llvm::PHINode* merged = builder_.CreatePHI(value->getType(), 2);
      merged->addIncoming(llvm::Constant::getNullValue(value->getType()), before);
      merged->addIncoming(found, inside);
      found = merged;
    }
    expressions_.define_varying(atomic.var, found);
  }

  void emit_statement(const ir::AsyncCopy& copy) {
    const Expr& source = copy.source;
    if (target_.traits().has_async_copy) {
      const Address to = expressions_.address(copy.buffer, copy.indices[0]);
      const Address from = expressions_.address(source->buffer, source->args[0]);
      Value* valid = expressions_.value(source->predicate());
      expressions_.guarded(expressions_.value(copy.predicate), [&] {
        target_.async_copy(to.pointer(builder_), from.pointer(builder_), source->type.bytes(), valid);
      });
    } else {
      emit(ir::branch(copy.predicate, ir::make(ir::Store{copy.buffer, copy.indices, source})));
    }
  }

  LaneExchange plan_exchange(const ir::Shuffle& shuffle) {
    const int wave = target_.traits().wave_size;
    Value* thread = builder_.getInt32(0);
    for (int d = 2; d >= 0; --d) {
      thread =
          builder_.CreateAdd(builder_.CreateMul(thread, builder_.getInt32(launch_.block[d])), thread_ids_[d]);
    }
    Value* lane = builder_.CreateAnd(thread, wave - 1);
    Value* operand = arithmetic_.convert(expressions_.value(shuffle.operand), shuffle.operand->dtype(), i32);
    const bool is_xor = shuffle.mode == ir::ShuffleMode::bitwise_xor;
    Value* source = is_xor ? builder_.CreateXor(lane, operand) : builder_.CreateAnd(operand, wave - 1);

    Value* lanes = builder_.getInt32(wave);
    if (launch_.threads() % wave != 0) {
      Value* from_here_on =
          builder_.CreateSub(builder_.getInt32(launch_.threads()), builder_.CreateSub(thread, lane));
      lanes = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, lanes, from_here_on);
    }
    LaneExchange exchange{.source =
                              builder_.CreateSelect(builder_.CreateICmpULT(source, lanes), source, lane)};
    const std::optional<int64_t> constant = ir::as_integer(shuffle.operand);
    if (is_xor && constant && *constant >= 0 && *constant < wave) {
      // An xor stays within aligned groups of lanes, so it is enough that those are whole.
      const auto group = static_cast<int>(std::bit_ceil<uint64_t>(*constant + 1));
      if (launch_.threads() % group == 0) exchange.xor_mask = static_cast<int>(*constant);
    }
    return exchange;
  }

  void emit_statement(const ir::Shuffle& shuffle) {
    if (shuffle.mode == ir::ShuffleMode::any_in_warpgroup)
      return expressions_.define_varying(shuffle.var,
                                         target_.matrix_unit().vote(expressions_.value(shuffle.value)));
    LaneExchange exchange = plan_exchange(shuffle);
    Value* value = expressions_.value(shuffle.value);
    const unsigned width = value->getType()->getScalarSizeInBits();
    Value* bits = builder_.CreateBitCast(value, builder_.getIntNTy(width));
    Value* result = nullptr;
    for (unsigned shift = 0; shift < width; shift += 32) {
      exchange.word = builder_.CreateZExtOrTrunc(builder_.CreateLShr(bits, shift), builder_.getInt32Ty());
      Value* part = builder_.CreateZExtOrTrunc(target_.shuffle(exchange), bits->getType());
      result = result ? builder_.CreateOr(result, builder_.CreateShl(part, shift)) : part;
    }
    expressions_.define_varying(shuffle.var, builder_.CreateBitCast(result, value->getType()));
  }

  void emit_statement(const ir::Print& print) {
    std::string format;
    for (const char letter : print.text) {
      if (letter != '\0') format.append(letter == '%' ? 2 : 1, letter);
    }
    Values values;
    for (const Expr& e : print.values) {
      const DType type = e->dtype();
      const DType shown = is_float(type) ? f64 : is_signed(type) ? i64 : u64;
      format += type == f64 ? " %.17g" : shown == f64 ? " %.9g" : shown == i64 ? " %lld" : " %llu";
      values.push_back(arithmetic_.convert(expressions_.value(e), type, shown));
    }
    target_.print(format + "\n", values);
  }

  template <class Other>
  void emit_statement(const Other& statement) {
    if constexpr (requires { matrices_.emit(statement); }) {
      barriers_ += std::is_same_v<Other, ir::Mbarrier> ? 1 : 0;
      matrices_.emit(statement);
    } else {
      ir::internal_error("a tile-level statement reached the LLVM emitter");
    }
  }

  LlvmTarget& target_;
  Builder& builder_;
  const ir::Launch& launch_;
  LlvmArithmetic arithmetic_;
  KernelFrame frame_;
  LlvmExpressions expressions_;
  LlvmMatrixStatements matrices_;
  std::array<Value*, 3> thread_ids_{};
  int barriers_ = 0;
};

}  // namespace

void emit_llvm(const ir::Program& program, LlvmTarget& target) {
  for (const ir::Launch& launch : program.launches)
    KernelEmitter(target, target.traits().has_float8 ? launch : without_float8_casts(launch)).emit_kernel();
}

}  // namespace lanewise::codegen
