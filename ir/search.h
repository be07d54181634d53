#pragma once

#include "ir/expr.h"

namespace lanewise::ir {

/// A binary search without branches: how many of 0, 1, ... `most` - 1 satisfy `holds`, which must be true of
/// some first ones and false of the rest. It may be asked about up to twice as many.
Expr partition_point(int64_t most, const std::function<Expr(const Expr& position)>& holds);

}  // namespace lanewise::ir
