#pragma once

#include "ir/expr.h"

namespace lanewise::codegen {

/// The integer `((source >> shift & (2^bits - 1)) ^ flipped) + offset`. A vector source counts as one long
/// number, with its first lane lowest.
struct BitField {
  ir::Expr source;
  int shift = 0, bits = 0;
  int64_t flipped = 0, offset = 0;
};

/// One lane of an integer, as a field of at most 32 bits. At worst it is the whole of itself.
std::optional<BitField> as_bit_field(const ir::Expr& e, int lane);

}  // namespace lanewise::codegen
