#pragma once

#include <vector>

#include "ir/expr.h"

// The canonical form of an index: a constant plus coefficients times atoms.
namespace lanewise::ir {

struct Term {
  Expr atom;
  int64_t coefficient = 1;
};

struct Affine {
  std::vector<Term> terms;
  int64_t constant = 0;

  Affine() = default;
  explicit Affine(const Expr& index);

  Affine& add(const Expr& index, int64_t coefficient = 1);
  [[nodiscard]] int64_t coefficient_of(const Expr& atom) const;
  /// Merges and orders the terms, and joins a quotient and its remainder again.
  [[nodiscard]] Expr expr() const;
};

/// The constant term of an index.
int64_t constant_term(const Expr& index);

/// A binary operation or a comparison on two scalar indices.
Expr index_binary(Op op, const Expr& a, const Expr& b);

}  // namespace lanewise::ir
