#pragma once

#include "ir/expr.h"

namespace lanewise::dsl {

/// A condition on the sizes that is true wherever some values of the other variables make `facts` hold and
/// `excess` positive. It errs toward true, so a false result is a proof. Works by Fourier-Motzkin
/// elimination.
ir::Expr can_be_positive(const ir::Expr& excess, const ir::Expr& facts, const ir::Exprs& variables);

}  // namespace lanewise::dsl
