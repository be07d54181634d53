#pragma once

#include <vector>

#include "ir/reducer.h"

// Tests a reducer on seeded values. Each throws DefinitionError with a counterexample.
namespace lanewise::dsl {

/// `may_be_negative` has an entry for each element of the tuple.
void check_laws(const ir::Reducer& reducer, const std::vector<bool>& may_be_negative, bool must_commute);
/// Whether the identity combined with itself is the identity. A mean's 0 / 0 is not.
bool keeps_identity(const ir::Reducer& reducer);

}  // namespace lanewise::dsl
