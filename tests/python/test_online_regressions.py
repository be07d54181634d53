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
