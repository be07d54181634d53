#pragma once

#include "ir/stmt.h"

// The meaning of some lowered statements in terms of plainer ones, for the interpreter and the host.
namespace lanewise::ir {

Stmt as_shuffles(const Ldmatrix& transfer, const Expr& lane);

/// The element of a TmaCopy's box with row-major number `number`.
struct BoxElement {
  Expr in_tile, in_tensor;  // offsets
  Expr exists;              // in the tensor
};
BoxElement element_of(const TmaCopy& copy, const Expr& number);
int64_t elements_of(const TmaCopy& copy);

}  // namespace lanewise::ir
