"""Recurrences that keep only their live state, or that a block steps through together."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def report_of(arguments, **options):
    return lw.build(arguments, "cuda:sm_90").report(ptxas=False, **options)


def wave(Start, steps):
    n = Start.shape[0]

    def element(u, t, i):
        return lw.select(t >= 2, (u[t - 1, (i + 1) % n] + u[t - 1, (i - 1) % n] - u[t - 2, i]) % 99, Start[i])

    U = lw.recurrence((steps, n), lw.i32, element, "U", axis=0)
    return lw.compute((n,), lambda i: U[steps - 1, i], "last")


@pytest.mark.parametrize("n", [50, 3000])
def test_a_time_stepped_recurrence_keeps_only_the_steps_that_are_read(run, n):
    Start, start = lw.placeholder((n,), lw.i32, "Start"), RANDOM.integers(0, 99, n, np.int32)
    before = u = start
    for _ in range(18):
        before, u = u, (np.roll(u, 1) + np.roll(u, -1) - before) % 99
    np.testing.assert_array_equal(run([Start, wave(Start, 20)], start), u)
    assert report_of([Start, wave(Start, 10**6)]).workspace_bytes == 3 * n * 4


def test_states_that_only_feed_an_output_do_not_grow_with_time(run):
    X, x = lw.placeholder((8, lw.size_var("steps")), lw.i32, "X"), RANDOM.integers(0, 9, (8, 70), np.int32)

    def element(self, r, t):
        total = lw.select(t > 0, self[0][r, t - 1], 0) + X[r, t]
        return total, total % 5

    _, Y = lw.recurrence(X.shape, [lw.i32, lw.i32], element, ["total", "Y"])
    np.testing.assert_array_equal(run([X, Y], x), x.cumsum(1) % 5)
    assert report_of([X, Y], sizes={"steps": 10**6}).workspace_bytes == 2 * 8 * 4


def test_a_reduction_across_sequences_takes_them_in(run):
    X, n = lw.placeholder((lw.size_var("steps"), 5, 3), lw.i32, "X"), lw.reduce_axis(5, "n")
    H = lw.recurrence(
        X.shape, lw.i32, lambda h, t, n, r: lw.select(t > 0, h[t - 1, n, r], 0) + X[t, n, r], "H", 0
    )
    Y = lw.compute((3, X.shape[0]), lambda r, t: lw.reduce_max(H[t, n, r], n), "Y")
    s = lw.Schedule([X, Y])
    s.reverse_compute_inline(Y)
    x = RANDOM.integers(-9, 9, (70, 5, 3), np.int32)
    np.testing.assert_array_equal(run(s, x), x.cumsum(0).max(1).T)
    assert report_of(s, sizes={"steps": 10**6}).workspace_bytes <= 5 * 256


def cholesky(A):
    def column(L, b, i, j):
        k = lw.reduce_axis(j, "k")
        pivot = lw.sqrt(A[b, j, j] - lw.sum(L[b, j, k] * L[b, j, k], k))
        return lw.select(i >= j, (A[b, i, j] - lw.sum(L[b, i, k] * L[b, j, k], k)) / pivot, 0)

    return lw.recurrence(A.shape, A.dtype, column, "L", axis=2)


@pytest.mark.parametrize("shape", [(3, 16, 16), (700, 5, 5), (1, 70, 70)])
def test_a_block_steps_through_a_small_factorisation(run, shape):
    A, x = lw.placeholder(shape, lw.f32, "A"), RANDOM.standard_normal(shape, np.float32)
    a = x @ x.swapaxes(1, 2) + np.float32(shape[1]) * np.eye(shape[1], dtype=np.float32)
    np.testing.assert_allclose(run([A, cholesky(A)], a), np.linalg.cholesky(a), atol=1e-5)
    assert "cache_write" in str(lw.auto_schedule([A, cholesky(A)], "cuda:sm_90").trace())


def test_threads_share_the_reduction_of_each_step(run):
    L, B = lw.placeholder((150, 150), lw.f64, "L"), lw.placeholder((150,), lw.f64, "B")

    def substitute(x, i):
        k = lw.reduce_axis(i, "k")
        return (B[i] - lw.sum(L[i, k] * x[k], k)) / L[i, i]

    arguments = [L, B, lw.recurrence(B.shape, lw.f64, substitute, "x")]
    lower, b = np.tril(RANDOM.random(L.shape)) + 9 * np.eye(150), RANDOM.random(150)
    np.testing.assert_allclose(lower @ run(arguments, lower, b), b)
    assert "thread_x" in str(lw.auto_schedule(arguments, "cuda:sm_90"))


def test_steps_within_a_launch_refuse_what_would_race():
    A = lw.placeholder((4, 8, 8), lw.f32, "A")
    L = cholesky(A)
    s = lw.Schedule([A, L])
    j, b, i, k = s.loops(L)
    s.reorder(b, j)
    for refused, message in [
        (lambda: s.reorder(i, j), "reads its neighbours along i, so j must stay outside that"),
        (lambda: s.bind_thread(i, lw.block_x), "blocks cannot meet between steps"),
        (lambda: s.bind_thread(i, lw.thread_x), "first use cache_write with scope=shared"),
        (lambda: s.bind_thread(k, lw.thread_x), "k is a reduction inside the recurrence L"),
        (lambda: s.cache_write(L, b), "must pass through shared memory"),
        (lambda: s.reorder(j, b), "cannot be outermost again"),
    ]:
        with pytest.raises(lw.ScheduleError, match=message):
            refused()
