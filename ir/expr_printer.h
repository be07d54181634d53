#pragma once

#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/buffer.h"

namespace lanewise::ir {

/// The part of printer.h that writes expressions. It names what it meets, and keeps the lines so far.
class ExprPrinter {
 public:
  enum Precedence : uint8_t {
    loosest,
    comparison,
    bit_or,
    bit_xor,
    bit_and,
    shift,
    additive,
    multiplicative,
    prefix
  };

  /// A shared graph would print as a tree of exponential size. This adds lines that name the large shared
  /// parts of `roots`, and the names hold until its next call.
  void name_shared_parts(std::span<const Expr> roots);
  /// In parentheses, if it binds less tightly than `context`.
  std::string text(const Expr& e, int context = loosest);
  std::string joined(std::span<const Expr> list);
  std::string take() { return std::move(text_); }

 protected:
  void add_line(const std::string& line);
  void indent(int levels) { depth_ += levels; }
  const std::string& name(const Buffer& buffer);
  std::string place(const Buffer& buffer, std::span<const Expr> indices, int lanes);
  std::string range_text(const Expr& var, const Expr& extent, std::string_view kind = "range");

 private:
  const std::string& name(const void* identity, const std::string& wanted);
  std::string affine_text(const Expr& e);
  std::string call_text(const Expr& e);

  std::string text_;
  int depth_ = 0;
  std::unordered_map<const void*, std::string> names_;
  std::set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
  std::unordered_map<Expr, std::string> temporaries_;
  int temporary_count_ = 0;
};

}  // namespace lanewise::ir
