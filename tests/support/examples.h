#pragma once

#include <cstdint>

#include "dsl/schedule/schedule.h"

// Schedules that several tests look at from different sides.
namespace lanewise::testing {

/// The benchmark's.
Schedule tiled_sgemm(const Expr& m, const Expr& n, const Expr& k);
/// Through 32x32 shared tiles.
Schedule tiled_transpose(const Expr& rows, const Expr& columns, SharedLayout layout = {});
/// Sums of 4x4 windows at stride 4, `count` for each thread, with the window's loops outermost or innermost.
Schedule window_sums(int64_t rows, int64_t columns, int64_t count, bool window_outermost);
/// Each row's sum, by a block of `threads`.
Schedule row_sums(const Expr& rows, const Expr& columns, int64_t threads);

/// Splits a loop into blocks of `threads` threads with a vector of `lanes` each.
void spread(Schedule& schedule, const Loop& loop, int64_t threads, int64_t lanes = 1);

}  // namespace lanewise::testing
