#pragma once

#include <lanewise/lanewise.h>

namespace lanewise {

/// How a block's 256 threads share 128 rows of the result. The defaults suit NVIDIA.
struct SgemmTiling {
  int64_t height = 4;                         // each thread keeps `height` x 2 tiles of 4 x 4 sums
  int64_t patch_rows = 4, patch_columns = 8;  // consecutive threads cover this many tiles
  int64_t depth = 8;                          // of the tiles in shared memory
};
inline constexpr SgemmTiling amd_tiling = {.height = 2, .patch_rows = 16, .patch_columns = 16};

/// C = A B. schedules.py has the same steps in Python.
inline Schedule sgemm_schedule(const Expr& rows, const Expr& columns, const Expr& depth,
                               const SgemmTiling& tiling = {}) {
  const Tensor A = placeholder({rows, depth}, f32, "A"), B = placeholder({depth, columns}, f32, "B");
  const ReduceAxis r = reduce_axis(depth, "k");
  const Tensor C = compute({rows, columns}, [&](auto& i, auto& j) { return sum(A(i, r) * B(r, j), r); }, "C");

  Schedule s({A, B, C});
  const auto [i, j, k] = s.loops<3>(C);
  const auto [height, patch_rows, patch_columns, tile_depth] = tiling;
  const auto [bi, wi, vi, ti, ii] = s.split(i, {infer, 32 / height / patch_rows, height, patch_rows, 4});
  const auto [bj, wj, vj, tj, jj] = s.split(j, {infer, 8 * height / patch_columns, 2, patch_columns, 4});
  const auto [ko, ki] = s.split(k, tile_depth);
  s.reorder(bi, bj, wi, wj, ti, tj, ko, ki, vi, ii, vj, jj);
  s.bind_thread(bi, block_y);
  s.bind_thread(bj, block_x);
  s.bind_thread(s.fuse(wi, wj, ti, tj), thread_x);
  s.cache_local(s.cache_shared(A, ko, {.order = {1, 0}}), ki);
  s.cache_local(s.cache_shared(B, ko), ki);
  s.vectorize(jj);
  s.unroll(ki);
  s.pipeline(ko, 2);
  s.pipeline(ki, 2);
  return s;
}

}  // namespace lanewise
