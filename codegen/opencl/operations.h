#pragma once

#include <map>
#include <span>
#include <string>

#include "ir/expr.h"

namespace lanewise::codegen::opencl {

/// How tightly an expression binds. `loose` stands for all that is clearer in parentheses.
enum class Precedence : uint8_t { primary, unary, product, sum, comparison, conjunction, loose };

struct Text {
  std::string code;
  Precedence precedence = Precedence::primary;

  /// In parentheses, unless it binds at least as tightly as `limit`.
  [[nodiscard]] std::string within(Precedence limit) const {
    return precedence <= limit ? code : "(" + code + ")";
  }
};

/// Spells types, constants and the operations of ir/support/op.h in OpenCL C, where C's own would mean
/// something else. Storage floats are held as their bits, and a vector of bools as bytes that are 0 or 1.
class Operations {
 public:
  explicit Operations(bool offers_ptx) : offers_ptx_(offers_ptx) {}

  void set_index_bits(int bits) { index_ = bits == 32 ? i32 : i64; }

  [[nodiscard]] std::string type(ir::Type type) const;
  /// As memory and kernel arguments hold it.
  [[nodiscard]] std::string stored_type(ir::Type type) const;
  [[nodiscard]] Text constant(DType type, ir::Scalar value) const;
  /// Whether the vector operation `e` can be spelled as one. The rest must be taken lane by lane.
  static bool has_vector_form(const ir::Expr& e);
  Text apply(const ir::Expr& e, std::span<const Text> operands);

  /// The functions that the texts so far call.
  [[nodiscard]] std::string definitions() const;

 private:
  [[nodiscard]] DType concrete(DType type) const { return type == DType::index ? index_ : type; }
  [[nodiscard]] Text converted(DType to, const Text& value) const;
  Text call_helper(std::string_view name, DType result, DType operand, std::string_view body,
                   std::span<const Text> operands);
  [[nodiscard]] std::string with_ptx(std::string_view ptx, std::string_view portable) const;
  Text cast(DType from, DType to, std::span<const Text> operand);
  Text approximation(ir::Op op, std::span<const Text> operands);
  Text on_floats(const ir::Expr& e, std::span<const Text> operands);
  Text on_integers(const ir::Expr& e, std::span<const Text> operands);
  Text divide(const ir::Expr& e, std::span<const Text> operands);

  bool offers_ptx_;
  DType index_ = i32;
  std::map<std::string, std::string> helpers_;
};

}  // namespace lanewise::codegen::opencl
