#pragma once

#include "tests/fuzz/random.h"
#include "tests/fuzz/steps/session.h"

namespace lanewise::fuzz {

/// Tries a sequence of steps. Blind steps are mostly refused, so most sequences follow the outline of a real
/// schedule, with blind steps mixed in.
void draw_steps(Session& session, Random& random);

}  // namespace lanewise::fuzz
