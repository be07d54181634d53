#pragma once

#include "dsl/language/tensor.h"
#include "ir/definition.h"

// What the ways of defining a tensor share. Each throws DefinitionError.
namespace lanewise::dsl {

ir::Exprs checked_shape(const Shape& shape, const std::string& name);
/// Counts a negative one from the end. `use` completes "it has no axis 3 to ...".
int checked_axis(int axis, size_t rank, const std::string& name, std::string_view use);
/// Checks that there is one of `what` for each name.
void check_count(const Names& names, size_t count, std::string_view what);
/// With an axis for each dimension, and no values yet.
ir::Definition start_definition(const ir::Exprs& shape, const Names& names,
                                const std::vector<std::string>& index_names = {});
inline Indices indices_of(const ir::Exprs& axes) { return Indices(axes.begin(), axes.end()); }
/// `value`, as an element of a tensor that is declared `dtype`.
ir::Expr element_for(const std::string& name, DType dtype, const Expr& value);
/// The unsigned or signed type of 32 bits if that holds `largest`, an index, at all sizes. Otherwise that
/// of 64.
DType type_holding(const ir::Expr& largest, DType narrow, DType wide);

/// Makes a tensor for each value, once its reads are proved in bounds.
Tensors define(const ir::Exprs& shape, ir::Definition definition);
/// The same without that proof, for what the language derives from a definition that has had it.
Tensors define_proved(const ir::Exprs& shape, ir::Definition definition);

}  // namespace lanewise::dsl
