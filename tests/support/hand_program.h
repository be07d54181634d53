#pragma once

#include <deque>
#include <string>
#include <vector>

#include "ir/interpreter/interpreter.h"
#include "tests/support/guarded_array.h"

namespace lanewise::testing {

/// A launch named by_hand with no statements, whose blocks and threads lie along x.
ir::Launch empty_launch(const ir::Expr& thread, const ir::Expr& block);

/// A lowered program of one launch, written out by a test, with its arrays, for the interpreter.
class HandProgram {
 public:
  explicit HandProgram(int threads, int blocks = 1);

  ir::Buffer input(const std::string& name, DType type, const Elements& elements);
  /// Holds 0, 1, 2, ...
  ir::Buffer counting(const std::string& name, DType type, int64_t count);
  ir::Buffer output(const std::string& name, DType type, int64_t count);
  static ir::Buffer tile(const std::string& name, Space space, DType type, int64_t count);
  void add(ir::StmtVariant statement);

  [[nodiscard]] ir::Launch& launch() { return program.launches[0]; }
  /// Returns the lines that it printed.
  std::vector<std::string> interpret(int wave_size = 32);
  /// Of an array argument, as real numbers.
  [[nodiscard]] std::vector<double> numbers(const ir::Buffer& buffer) const;

  ir::Program program;
  std::deque<GuardedArray> arrays;  // one for each argument
  ir::Expr thread, block;

 private:
  ir::Buffer argument(const std::string& name, ir::Argument::Role role, DType type, int64_t count);
};

}  // namespace lanewise::testing
