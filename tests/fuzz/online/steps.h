#pragma once

#include "tests/fuzz/problems/problem.h"
#include "tests/fuzz/steps/session.h"

namespace lanewise::fuzz {

/// Joins the reductions of a problem from draw_online_problem, and tiles them for threads or matrix units.
void draw_online_steps(const Problem& problem, Session& session, Random& random);

}  // namespace lanewise::fuzz
