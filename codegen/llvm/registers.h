#pragma once

#include <unordered_map>

#include "codegen/llvm/arithmetic.h"

#pragma GCC visibility push(hidden)
namespace lanewise::codegen {

/// The local buffers of one launch. Each is cut into pieces as wide as its widest access, and each piece
/// becomes an SSA value.
class LlvmRegisters {
 public:
  /// The builder must be in the launch's kernel.
  LlvmRegisters(Builder& builder, const LlvmArithmetic& arithmetic, const ir::Stmt& body,
                bool has_vector_sums);

  llvm::Value* read(const ir::Buffer& buffer, const ir::Expr& index, int lanes);
  void write(const ir::Buffer& buffer, const ir::Expr& index, llvm::Value* value);
  /// Removes every alloca. Call it once the kernel is complete.
  void finish();

 private:
  struct Tile {
    int piece_lanes = 1;
    std::unordered_map<int64_t, llvm::AllocaInst*> pieces;
  };
  struct Place {
    llvm::AllocaInst* piece;
    int first_lane;
  };
  Place locate(const ir::Buffer& buffer, const ir::Expr& index, int lanes);

  Builder& builder_;
  const LlvmArithmetic& arithmetic_;
  llvm::Function& kernel_;
  std::unordered_map<ir::Buffer, Tile> tiles_;
  std::vector<llvm::AllocaInst*> pieces_;  // in a fixed order
};

}  // namespace lanewise::codegen
#pragma GCC visibility pop
