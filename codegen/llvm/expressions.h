#pragma once

#include <unordered_map>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/registers.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// A value, and how it varies. That only guides how sums are grouped and which instruction is used.
struct Emitted {
  llvm::Value* value = nullptr;
  int loop_depth = 0;      // it is constant in loops nested deeper than this
  bool divergent = false;  // it may differ between the threads of a block
};

/// The expressions and memory accesses of one launch. Each node is emitted once where that dominates its
/// uses, and each Load once in a statement.
class LlvmExpressions {
 public:
  /// The builder must be in the launch's kernel.
  LlvmExpressions(LlvmTarget& target, LlvmArithmetic& arithmetic, const ir::Launch& launch,
                  const KernelFrame& frame);

  Emitted emit(const ir::Expr& e);
  llvm::Value* value(const ir::Expr& e) { return emit(e).value; }
  void define(const ir::Expr& var, const Emitted& value);
  void define_varying(const ir::Expr& var, llvm::Value* value) { define(var, {value, loop_depth_, true}); }
  void store(const ir::Store& store);
  /// Sets the registers that `place` loads to these bits.
  void write_register(const ir::Expr& place, llvm::Value* bits);
  Address address(const ir::Buffer& buffer, const ir::Expr& offset);

  /// Later Loads read memory afresh.
  void next_statement();
  /// Runs `body`, then forgets the values and variables that it added.
  void in_scope(llvm::function_ref<void()> body);
  /// The same for the body of a loop over `var`.
  void in_loop(const ir::Expr& var, llvm::Value* counter, llvm::function_ref<void()> body);
  /// Emits `body` to run only where `predicate` holds.
  void guarded(llvm::Value* predicate, llvm::function_ref<void()> body);
  llvm::BasicBlock* new_block(const char* name);
  /// Appends `block` to the kernel, and moves the builder into it.
  void enter(llvm::BasicBlock* block);
  void finish() { registers_.finish(); }

 private:
  struct Term {
    int64_t coefficient;
    ir::Expr atom;
    Emitted emitted;
    size_t position = 0;
  };

  Emitted compute(const ir::Expr& e);
  Emitted emit_all(const ir::Exprs& operands, Values& values);
  llvm::Value* load(const ir::Expr& e);
  /// The variable part of an index, what changes least often first.
  std::vector<Term> terms_of(const ir::Expr& index);
  llvm::Value* sum(std::span<const Term> terms, int64_t constant);

  LlvmTarget& target_;
  Builder& builder_;
  LlvmArithmetic& arithmetic_;
  LlvmRegisters registers_;
  std::unordered_map<ir::Buffer, Address> bases_;
  std::unordered_map<ir::Expr, Emitted> variables_, pure_, reads_;
  /// What to undo at the end of a scope: a node of `pure_`, or a variable and its earlier value.
  std::vector<std::pair<ir::Expr, Emitted>> journal_;
  int loop_depth_ = 0;
};

}  // namespace lanewise::codegen
#pragma GCC visibility pop
