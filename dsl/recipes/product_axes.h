#pragma once

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {

/// Applies a recipe for products, once the stage's axes are those of a plain one. A factor that gathers its
/// rows gets a stage of its own. An axis is split where a reshape takes it apart, or where only its quotient
/// or its remainder chooses the other operand, as with groups, experts and the phases of a stride.
bool with_product_axes(const Recipe& recipe, bool (*apply)(const Recipe&));
/// Whether that would split the axis.
bool has_hidden_axes(const Structure& stage, size_t axis);
/// Whether it has such an axis, and as many terms as a product needs.
bool may_hide_a_product(const Structure& stage);

}  // namespace lanewise::dsl
