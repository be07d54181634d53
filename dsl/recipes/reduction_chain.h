// Finds the reductions that can share a launch with a stage, as a softmax's maximum and sum do.
#pragma once

#include "dsl/recipes/recipe.h"

namespace lanewise::dsl {

/// A stage of the chain. Its outer axes number the independent problems, and its inner axes walk one.
struct Link {
  Structure stage;
  Axes outer, inner;
};

/// The root, then the reductions that serve each of its problems and nothing else, consumers first.
std::vector<Link> chain_of(const Schedule& schedule, const Structure& root);

}  // namespace lanewise::dsl
