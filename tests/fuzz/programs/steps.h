#pragma once

#include "tests/fuzz/random.h"
#include "tests/fuzz/steps/session.h"

namespace lanewise::fuzz {

/// Unrolls iterates and shares the steps of recurrences among threads, then tries the usual steps.
void draw_program_steps(Session& session, Random& random);

}  // namespace lanewise::fuzz
