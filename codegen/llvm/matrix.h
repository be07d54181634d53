#pragma once

#include "codegen/llvm/expressions.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// A target's matrix instructions and TMA. It need have only what its machines' tables call for.
class LlvmMatrixUnit {
 public:
  virtual ~LlvmMatrixUnit() = default;

  /// Returns the accumulators. An operand is words of registers as i32, or a pointer to shared memory.
  virtual Values multiply(const ir::MatrixMultiply& statement, const Values& totals, const Values& a,
                          const Values& b) = 0;
  /// Returns the registers, which nothing may use earlier or define later.
  virtual Values sync(const ir::WgmmaSync& /*statement*/, const Values& registers) { return registers; }
  /// Returns a word for each register.
  virtual Values load(const ir::Ldmatrix& statement, llvm::Value* row);
  virtual void mbarrier(const ir::Mbarrier& statement, llvm::Value* place, llvm::Value* value);
  /// `map` is its place in ir::tensor_maps, and `origin` has i32s.
  virtual void copy(const ir::TmaCopy& statement, size_t map, llvm::Value* tile, llvm::Value* mbarrier,
                    const Values& origin);
  /// Whether `condition` holds in any thread of the warpgroup.
  virtual llvm::Value* vote(llvm::Value* condition);
  virtual void wait_for_stores() {}
  virtual void limit_registers(const ir::SetMaxRegisters& /*statement*/) {}
  /// Comes before the target's own barrier, and returns true if it takes that one's place.
  virtual bool barrier(const ir::Barrier& /*statement*/) { return false; }
};

/// Hands the statements of one launch to the unit.
class LlvmMatrixStatements {
 public:
  LlvmMatrixStatements(LlvmTarget& target, LlvmExpressions& expressions, const ir::Launch& launch);

  void emit(const ir::MatrixMultiply& multiply);
  void emit(const ir::WgmmaSync& sync);
  void emit(const ir::Ldmatrix& transfer);
  void emit(const ir::Mbarrier& mbarrier);
  void emit(const ir::TmaCopy& copy);
  void emit(const ir::TmaStoreWait& wait);
  void emit(const ir::SetMaxRegisters& limit);

 private:
  LlvmMatrixUnit& unit() { return target_.matrix_unit(); }
  llvm::Value* pointer(const ir::Expr& place);
  llvm::Value* int32(const ir::Expr& index);
  Values read(const ir::Exprs& registers);
  Values operand(const ir::Exprs& places);
  void write(const ir::Exprs& registers, const Values& values);

  LlvmTarget& target_;
  LlvmExpressions& expressions_;
  std::vector<ir::TmaCopy> maps_;
};

}  // namespace lanewise::codegen
#pragma GCC visibility pop
