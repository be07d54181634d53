"""The hand-written schedules that the benchmarks time and the tests check."""

import lanewise as lw

Size = int | lw.Expr


def sgemm_schedule(
    rows: Size,
    columns: Size,
    depth: Size,
    height: int = 4,
    patch: tuple[int, int] = (4, 8),
) -> lw.Schedule:
    """The schedule of sgemm_schedule.h, step for step. Its SgemmTiling explains the parameters."""
    A, B = lw.placeholder((rows, depth), lw.f32, "A"), lw.placeholder((depth, columns), lw.f32, "B")
    r = lw.reduce_axis(depth, "k")
    C = lw.compute((rows, columns), lambda i, j: lw.sum(A[i, r] * B[r, j], r), "C")

    s = lw.Schedule([A, B, C])
    i, j, k = s.loops(C)
    bi, wi, vi, ti, ii = s.split(i, [None, 32 // height // patch[0], height, patch[0], 4])
    bj, wj, vj, tj, jj = s.split(j, [None, 8 * height // patch[1], 2, patch[1], 4])
    ko, ki = s.split(k, 8)
    s.reorder(bi, bj, wi, wj, ti, tj, ko, ki, vi, ii, vj, jj)
    s.bind_thread(bi, lw.block_y)
    s.bind_thread(bj, lw.block_x)
    s.bind_thread(s.fuse(wi, wj, ti, tj), lw.thread_x)
    s.cache_local(s.cache_shared(A, ko, order=(1, 0)), ki)
    s.cache_local(s.cache_shared(B, ko), ki)
    s.vectorize(jj)
    s.unroll(ki)
    s.pipeline(ko, 2)
    s.pipeline(ki, 2)
    return s


def add_schedule(dtype: lw.DType = lw.f32, length: int | None = None, in_place: bool = False) -> lw.Schedule:
    """C = A + B, for vectors of any length unless one is given."""
    shape = (lw.size_var("n") if length is None else length,)
    A, B = lw.placeholder(shape, dtype, "A"), lw.placeholder(shape, dtype, "B")
    C = lw.compute(shape, lambda i: lw.cast(A[i] + B[i], dtype), "C")
    s = lw.Schedule([A, B, C], in_place={C: A} if in_place else None)
    block, thread, lane = s.split(s.loops(C)[0], [None, 64, 4])
    s.bind_thread(block, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.vectorize(lane)
    return s
