"""The smallest forms of faults in joined and masked reductions."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def test_an_epilogue_joins_a_stage_that_also_stores_a_companion():
    X, V = lw.placeholder((5, 9), lw.f32, "X"), lw.placeholder((9, 3), lw.f32, "V")
    j = lw.reduce_axis(9, "j")
    top = lw.compute((5,), lambda i: lw.reduce_max(X[i, j], j), "top")
    sums = lw.compute((5, 3), lambda i, e: lw.sum(X[i, j] * V[j, e], j), "sums")
    twice = lw.compute((5, 3), lambda i, e: 2 * sums[i, e], "twice")
    s = lw.Schedule([X, V, top, twice])
    s.compute_with(top, s.loops(sums)[-1])
    s.reverse_compute_inline(twice)
    assert s.stages() == [twice]
    x, v = whole(5, 9), whole(9, 3)
    got_top, got_twice = lw.simulate(s, x, v)
    np.testing.assert_array_equal(got_top, x.max(1))
    np.testing.assert_array_equal(got_twice, 2 * x @ v)


@pytest.mark.parametrize(
    ("extreme", "exponent"),
    [
        (lw.reduce_min, lambda x, m: x - m),
        (lw.reduce_max, lambda x, m: m - x),
        (lw.reduce_max, lambda x, m: x - m + 15),
    ],
    ids=["minimum", "rising", "shifted"],
)
def test_a_division_stays_inside_f16_where_a_weight_could_overflow(extreme, exponent):
    X, j = lw.placeholder((4, 9), lw.f32, "X"), lw.reduce_axis(9, "j")
    M = lw.compute((4,), lambda i: extreme(X[i, j], j), "M")
    P = lw.compute(X.shape, lambda i, k: lw.exp(exponent(X[i, k], M[i])), "P")
    L = lw.compute((4,), lambda i: lw.sum(P[i, j], j), "L")
    T = lw.compute((4,), lambda i: lw.sum(lw.cast(P[i, j] / L[i], lw.f16) * X[i, j], j), "T")
    s = lw.Schedule([X, T])
    with pytest.raises(lw.ScheduleError, match="the terms of T need all of L first"):
        s.compute_with(L, s.loops(T)[-1])


def test_a_reduction_that_reads_a_companion_is_not_extracted():
    X = lw.placeholder((4, 9), lw.f32, "X")
    j, k = lw.reduce_axis(9, "j"), lw.reduce_axis(5, "k")
    top = lw.compute((4,), lambda i: lw.reduce_max(X[i, j], j), "top")
    T = lw.compute((4,), lambda i: lw.sum(X[i, j], j) + lw.reduce_min(X[i, k] * top[i], k), "T")
    s = lw.Schedule([X, T])
    s.compute_with(top, s.loops(T)[-1])
    with pytest.raises(lw.ScheduleError, match="it depends on top, which is computed there"):
        s.extract_reduction(T)
    x = whole(4, 9)
    np.testing.assert_array_equal(lw.simulate(s, x), x.sum(1) + (x[:, :5] * x.max(1, keepdims=True)).min(1))


def test_a_clone_and_its_original_keep_their_own_totals():
    X, j = lw.placeholder((4, 7), lw.f32, "X"), lw.reduce_axis(7, "j")
    M = lw.compute((4,), lambda i: lw.reduce_max(X[i, j], j), "M")
    L = lw.compute((4,), lambda i: lw.sum(lw.exp(X[i, j] - M[i]), j), "L")
    s = lw.Schedule([X, M, L])
    row, term = s.loops(L)
    clone = s.clone_in(M, L)
    s.compute_with(M, term)
    s.compute_with(clone, row)
    s.split(term, 2)
    x = whole(4, 7)
    top, total = lw.simulate(s, x)
    np.testing.assert_array_equal(top, x.max(1))
    np.testing.assert_allclose(total, np.exp(x - x.max(1, keepdims=True)).sum(1), rtol=1e-5)


@pytest.mark.parametrize("target", ["rocm:gfx942", "cuda:sm_90"])
def test_rows_with_large_maxima_meet_at_barriers_when_scores_are_in_shared_memory(target):
    Q, K = lw.placeholder((48, 32), lw.f16, "Q"), lw.placeholder((8, 32), lw.f16, "K")
    V, bias = lw.placeholder((64, 8), lw.f16, "V"), lw.placeholder((48, 8), lw.f32, "bias")
    d, j = lw.reduce_axis(32, "d"), lw.reduce_axis(8, "j")
    S = lw.compute((48, 8), lambda i, k: lw.sum(Q[i, d] * K[k, d], d), "S")
    M = lw.compute((48,), lambda i: lw.reduce_max(S[i, j] + bias[i, j], j), "M")

    def weight(i):
        return lw.exp(S[i, j] + bias[i, j] - M[i])

    L = lw.compute((48,), lambda i: lw.sum(weight(i), j), "L")
    T = lw.compute((48, 64), lambda i, e: lw.sum(lw.cast(weight(i), lw.f16) * V[e, j], j) / L[i], "T")
    s = lw.Schedule([Q, K, V, bias, T])
    row, column, key = s.loops(T)
    block, group, rows = s.split(row, [None, 2, 64])
    step, keys = s.split(key, 32)
    s.reorder(block, group, step, rows, column, keys)
    s.bind_thread(group, lw.warpgroup)
    s.compute_with(L, step)
    s.compute_with(M, step)
    s.compute_at(S, step, lw.shared)
    s.tensorize(s.loops(S)[0])
    s.tensorize(rows)
    for operand in Q, K, V:
        s.cache_shared(operand, step)
    q, k, v = (whole(*x.shape, dtype=np.float16) for x in (Q, K, V))
    large_in_some_rows = whole(48, 8) + 1000 * (np.arange(48, dtype=np.float32)[:, None] % 3)
    scores = q.astype(np.float64) @ k.T + large_in_some_rows
    weights = np.exp(scores - scores.max(1, keepdims=True))
    got = lw.simulate(s, q, k, v, large_in_some_rows, target=target)
    np.testing.assert_allclose(got, weights @ v.T / weights.sum(1, keepdims=True), atol=4e-3)
