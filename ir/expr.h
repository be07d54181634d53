#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/interval.h"
#include "ir/support/op.h"
#include "ir/support/scalar.h"
#include "ir/support/type.h"

namespace lanewise::ir {

struct ExprNode;
struct BufferNode;
struct Reducer;
using Buffer = std::shared_ptr<const BufferNode>;

/// An immutable node of a shared graph. Nodes are interned, so `==` is structural equality at the price of a
/// pointer comparison. Walk a graph with visit.h or a memo, never as a tree.
class Expr {
 public:
  Expr() = default;
  Expr(int64_t index);  // NOLINT(google-explicit-constructor): lets `i + 1` read as it should
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  [[nodiscard]] bool defined() const { return node_ != nullptr; }
  [[nodiscard]] const ExprNode* get() const { return node_.get(); }
  const ExprNode* operator->() const { return node_.get(); }
  bool operator==(const Expr&) const = default;

 private:
  std::shared_ptr<const ExprNode> node_;
};

using Exprs = std::vector<Expr>;

struct VarInfo {
  std::string name;      // the user's text: not unique, and not an identifier
  uint64_t serial;       // orders variables; never emitted
  Expr extent;           // if defined, an expression of sizes that the variable stays below
  bool is_step = false;  // it counts the steps of a Repetition, so the host passes it to each launch
};

struct ExprNode {
  Op op = Op::Const;
  Type type;
  Exprs args;
  Scalar value;
  std::vector<int64_t> coefficients;
  Buffer buffer;
  std::shared_ptr<const VarInfo> var;
  std::shared_ptr<const Reducer> reducer;
  std::string text;

  // Derived on construction.
  Interval range;         // scalar indices only
  Congruence congruence;  // scalar indices only
  int depth = 0;
  uint64_t var_filter = 0;  // a Bloom filter of the variables below, which lets walks skip subgraphs
  bool reads_memory = false;
  size_t hash = 0;

  [[nodiscard]] DType dtype() const { return type.dtype; }
  [[nodiscard]] std::span<const Expr> indices() const { return std::span(args).first(args.size() - 1); }
  [[nodiscard]] const Expr& predicate() const { return args.back(); }
};

}  // namespace lanewise::ir

template <>
struct std::hash<lanewise::ir::Expr> {
  size_t operator()(const lanewise::ir::Expr& e) const noexcept { return std::hash<const void*>{}(e.get()); }
};

namespace lanewise::ir {

using ExprSet = std::unordered_set<Expr>;
using Substitution = std::unordered_map<Expr, Expr>;

// Constructors. Each checks types, folds constants and leaves indices in canonical form.

Expr constant(DType type, Scalar value);
/// `value` converted to `type`.
Expr constant(DType type, double value);
Expr boolean(bool value);
Expr zero(Type type);

Expr variable(std::string name, Type type);
Expr index_variable(std::string name, Interval range, Expr extent = {});
/// An index in [0, extent).
Expr loop_variable(std::string name, const Expr& extent);
Expr step_variable(std::string name, const Expr& extent);

Expr unary(Op op, const Expr& a);
Expr binary(Op op, const Expr& a, const Expr& b);
Expr cast(DType type, const Expr& a);
Expr bitcast(DType type, const Expr& a);
Expr fma(const Expr& a, const Expr& b, const Expr& c);
Expr select(const Expr& condition, const Expr& a, const Expr& b);
Expr load(const Buffer& buffer, Exprs indices, const Expr& predicate = boolean(true), int lanes = 1);
Expr pack(Exprs lanes);
Expr broadcast(const Expr& scalar, int lanes);
Expr extract(const Expr& vector, int lane);
Expr table(const Expr& selector, Exprs entries);
Expr print(const Expr& value, const Expr& condition, std::string text, const Exprs& shown);
/// `e` with other operands, simplified again.
Expr with_args(const Expr& e, Exprs args);

inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Op::Div, a, b); }
inline Expr operator%(const Expr& a, const Expr& b) { return binary(Op::Mod, a, b); }
inline Expr operator&&(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
inline Expr operator||(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
inline Expr operator!(const Expr& a) { return unary(Op::Not, a); }
inline Expr minimum(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
inline Expr lt(const Expr& a, const Expr& b) { return binary(Op::Lt, a, b); }
inline Expr le(const Expr& a, const Expr& b) { return binary(Op::Le, a, b); }
inline Expr eq(const Expr& a, const Expr& b) { return binary(Op::Eq, a, b); }
inline Expr ne(const Expr& a, const Expr& b) { return binary(Op::Ne, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
Expr product(std::span<const Expr> indices);

/// The value of an integer, index or bool constant.
std::optional<int64_t> as_integer(const Expr& e);
bool is_true(const Expr& e);
bool is_false(const Expr& e);
inline bool is_index(const Expr& e) { return e->dtype() == DType::index; }
inline bool is_step(const Expr& e) { return e->op == Op::Var && e->var->is_step; }
/// The operands of nested logical Ands; none for `true`.
Exprs conjuncts(const Expr& condition);

/// A total order that does not depend on addresses or on what the process built before.
bool precedes(const Expr& a, const Expr& b);

}  // namespace lanewise::ir
