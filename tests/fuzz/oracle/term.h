#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dsl/language/reductions.h"
#include "dsl/language/tensor.h"

namespace lanewise::fuzz {

using ir::Op;

/// A formula twice over: as Lanewise's Expr, which is simplified as it is built, and exactly as it was
/// written, which is all that the oracle reads. Indices are i64 here. The operands of an operation have one
/// type, unless one is a literal or both are signed integers.
class Term {
 public:
  struct Node;

  // NOLINTBEGIN(google-explicit-constructor): literals are terms
  Term(int literal) : Term(int64_t{literal}) {}
  Term(int64_t literal);
  Term(double literal);
  // NOLINTEND(google-explicit-constructor)
  explicit Term(Node node);

  const Node* operator->() const { return node_.get(); }
  [[nodiscard]] const Node* get() const { return node_.get(); }

 private:
  std::shared_ptr<const Node> node_;
};
using Terms = std::vector<Term>;

struct Term::Node {
  Expr expr;
  Op op = Op::Const;
  DType type = i64;
  Terms operands;               // of a Reduce: its term, its mask, then the index and the extent of each axis
  ir::Scalar value;             // of a Const. A size is one too, whose value only `expr` does not know
  int tensor = -1;              // that a Load reads
  Op combine = Op::Add;         // of a Reduce
  bool gives_position = false;  // as argmax does
  bool is_approximate = false;  // a function of lanewise::fast
  bool is_literal = false;
  uint64_t index_filter = 0;  // has a bit for each Var below, which some share
};

struct Axis {
  Term index, extent;
  ReduceAxis declared;
};
using Axes = std::vector<Axis>;

Term size(const std::string& name, int64_t at_the_call);
/// Stands for an index that Lanewise has made.
Term index(const Expr& made);
Axis axis(const Term& extent, const std::string& name);

std::vector<Expr> exprs_of(const Terms& terms);

Term unary(Op op, const Term& x);
/// fast::exp, exp2 or tanh.
Term approximate(Op op, const Term& x);
Term binary(Op op, const Term& a, const Term& b);
Term cast(const Term& x, DType type);
Term select(const Term& condition, const Term& a, const Term& b);
Term fma(const Term& a, const Term& b, const Term& c);
/// A sum of narrow integers never wraps, so it is an i64 here: cast it before any other use.
Term reduce(Op combine, const Term& x, const Axes& axes, const std::optional<Term>& where = {});
/// argmin or argmax.
Term position_of(Op extreme, const Term& x, const Axes& axes, const std::optional<Term>& where = {});

inline Term operator+(const Term& a, const Term& b) { return binary(Op::Add, a, b); }
inline Term operator-(const Term& a, const Term& b) { return binary(Op::Sub, a, b); }
inline Term operator*(const Term& a, const Term& b) { return binary(Op::Mul, a, b); }
inline Term operator/(const Term& a, const Term& b) { return binary(Op::Div, a, b); }
inline Term operator%(const Term& a, const Term& b) { return binary(Op::Mod, a, b); }
inline Term operator<(const Term& a, const Term& b) { return binary(Op::Lt, a, b); }
inline Term operator<=(const Term& a, const Term& b) { return binary(Op::Le, a, b); }
inline Term operator>(const Term& a, const Term& b) { return b < a; }
inline Term operator>=(const Term& a, const Term& b) { return b <= a; }
inline Term operator&&(const Term& a, const Term& b) { return binary(Op::And, a, b); }
inline Term operator||(const Term& a, const Term& b) { return binary(Op::Or, a, b); }
inline Term equal(const Term& a, const Term& b) { return binary(Op::Eq, a, b); }
inline Term minimum(const Term& a, const Term& b) { return binary(Op::Min, a, b); }
inline Term maximum(const Term& a, const Term& b) { return binary(Op::Max, a, b); }
inline Term clamp(const Term& x, const Term& low, const Term& high) { return minimum(maximum(x, low), high); }

}  // namespace lanewise::fuzz
