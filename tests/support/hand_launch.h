#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "ir/program.h"
#include "targets/compiled.h"

namespace lanewise::testing {

/// A lowered launch written out by a test, with its arrays, for the back ends.
class HandLaunch {
 public:
  explicit HandLaunch(int threads, int blocks = 1);

  /// Its bytes start as 0xcd.
  ir::Buffer global(DType type, int64_t count);
  ir::Buffer global(DType type, std::span<const ir::Scalar> values);
  static ir::Buffer tile(Space space, DType type, int64_t count);
  void add(ir::StmtVariant statement) { body_.push_back(ir::make(std::move(statement))); }

  [[nodiscard]] ir::Program program() const;
  [[nodiscard]] targets::Compiled compile(const std::string& target) const;
  void run(const std::string& target);
  [[nodiscard]] ir::Scalar at(const ir::Buffer& buffer, int64_t index) const;

  ir::Launch launch;
  ir::Expr thread, block;

 private:
  ir::Stmts body_;
  std::vector<std::vector<std::byte>> arrays_;
};

/// compiled_targets(), without OpenCL.
std::vector<std::string> runnable_llvm_targets();
/// How many lines of `text` contain `word`.
int count_lines(std::string_view text, std::string_view word);

}  // namespace lanewise::testing
