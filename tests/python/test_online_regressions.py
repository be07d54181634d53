"""The smallest forms of faults in joined and masked reductions."""

import numpy as np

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
