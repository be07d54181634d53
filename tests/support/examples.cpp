#include "tests/support/examples.h"

#include "benchmarks/sgemm_schedule.h"
#include "dsl/language/reductions.h"
#include "tests/support/values.h"

namespace lanewise::testing {

Schedule tiled_sgemm(const Expr& m, const Expr& n, const Expr& k) {
  return sgemm_schedule(m, n, k, {.height = 2});
}

Schedule tiled_transpose(const Expr& rows, const Expr& columns, SharedLayout layout) {
  const Tensor A = placeholder({columns, rows}, f32, "A");
  const Tensor B = compute({rows, columns}, [&](const Expr& i, const Expr& j) { return A(j, i); }, "B");
  Schedule s({A, B});
  const auto [i, j] = s.loops<2>(B);
  const auto [bi, pass, ti] = s.split(i, {infer, 4, 8});
  const auto [bj, tj] = s.split(j, 32);
  s.reorder(bi, bj, ti, tj, pass);
  for (const auto& [loop, axis] : {std::pair(bi, block_y), {bj, block_x}, {ti, thread_y}, {tj, thread_x}})
    s.bind_thread(loop, axis);
  s.cache_shared(A, bj, {.layout = layout});
  return s;
}

Schedule window_sums(int64_t rows, int64_t columns, int64_t count, bool window_outermost) {
  const Tensor A = placeholder({4 * rows, 4 * columns}, f32, "A");
  const ReduceAxis dy = reduce_axis(4, "dy"), dx = reduce_axis(4, "dx");
  const Tensor W = compute(
      {rows, columns}, [&](const Expr& i, const Expr& j) { return sum(A(4 * i + dy, 4 * j + dx), {dy, dx}); },
      "W");
  Schedule s({A, W});
  const auto [i, j, y, x] = s.loops<4>(W);
  const auto [bi, own] = s.split(i, count);
  const auto [bj, tj] = s.split(j, 256);
  window_outermost ? s.reorder(bi, bj, tj, y, x, own) : s.reorder(bi, bj, tj, own, y, x);
  for (const auto& [loop, axis] : {std::pair(bi, block_y), {bj, block_x}, {tj, thread_x}})
    s.bind_thread(loop, axis);
  return s;
}

Schedule row_sums(const Expr& rows, const Expr& columns, int64_t threads) {
  auto [A, S, s, i, k] = RowReduction(rows, columns);
  const auto [serial, thread] = s.split(k, threads);
  s.reorder(thread, serial);
  s.bind_thread(i, block_x);
  s.bind_thread(thread, thread_x);
  return s;
}

void spread(Schedule& schedule, const Loop& loop, int64_t threads, int64_t lanes) {
  const auto [block, thread, vector] = schedule.split(loop, {infer, threads, lanes});
  schedule.bind_thread(block, block_x);
  schedule.bind_thread(thread, thread_x);
  schedule.vectorize(vector);
}

}  // namespace lanewise::testing
