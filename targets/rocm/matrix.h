#pragma once

#include "codegen/llvm/matrix.h"

#pragma GCC visibility push(hidden)
namespace lanewise::targets::rocm {

/// MFMA and WMMA. The machine's table has the names of their intrinsics.
class MatrixUnit final : public codegen::LlvmMatrixUnit {
 public:
  explicit MatrixUnit(codegen::Builder& builder) : builder_(builder) {}

  codegen::Values multiply(const ir::MatrixMultiply& statement, const codegen::Values& totals,
                           const codegen::Values& a, const codegen::Values& b) override;

 private:
  codegen::Builder& builder_;
};

}  // namespace lanewise::targets::rocm
#pragma GCC visibility pop
