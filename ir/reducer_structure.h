#pragma once

#include "ir/reducer.h"

// What a reducer does, read off its formula. Its name is only for people.
namespace lanewise::ir {

/// Whether one element of the tuple is the plain sum of its terms, which no other element reads.
bool sums_element(const Reducer& reducer, size_t element);
bool is_sum(const Reducer& reducer);
/// Whether each element is one operation on its own pair, whose result has the same bits either way round.
bool is_symmetric(const Reducer& reducer);
/// Whether it is an argmax or an argmin, whose second element is a position.
bool finds_position(const Reducer& reducer);

/// The reducer of the language that has the same formula and identity, or else null.
ReducerRef standard_equivalent(const Reducer& reducer);

}  // namespace lanewise::ir
