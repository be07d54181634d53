#pragma once

#include "dsl/schedule/edit.h"

namespace lanewise::dsl {

/// If the consumer is the only reader of a scan or a recurrence, and reduces a few of its sequences to one at
/// each step, it takes those sequences in as a tuple, and none is stored whole. Otherwise this changes
/// nothing and returns false.
bool reduce_across_sequences(Edit& edit, size_t consumer, size_t producer);

}  // namespace lanewise::dsl
