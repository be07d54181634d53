"""The primitives that bring other products to a plain one, each by hand and against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def strided(n):
    X, W, k = (
        lw.placeholder((2 * n + 6,), lw.f32, "X"),
        lw.placeholder((3, 7), lw.f32, "W"),
        lw.reduce_axis(7, "k"),
    )
    return [X, W, lw.compute((n, 3), lambda i, j: lw.sum(X[2 * i + k] * W[j, k], k), "Y")]


@pytest.mark.parametrize("n", [11, lw.size_var("n")])
@pytest.mark.parametrize("is_stored", [False, True])
def test_reindex_by_split_and_fused_loops(run, n, is_stored):
    X, _, Y = arguments = strided(n)
    s = lw.Schedule(arguments)
    i, j, k = s.loops(Y)
    (block, row), (outer, inner) = s.split(i, 4), s.split(k, 3)
    copy = s.reindex(X, s.fuse(outer, inner), block, row)
    if is_stored:
        s.compute_root(copy)
    s.bind_thread(block, lw.block_x)
    s.bind_thread(j, lw.thread_x)
    s.cache_shared(copy, block)
    x, w = whole(28), whole(3, 7)
    np.testing.assert_array_equal(run(s, x, w), np.lib.stride_tricks.sliding_window_view(x, 7)[::2] @ w.T)
    assert len(lw.build(s, "host").report().launches) == 1 + is_stored


@pytest.mark.parametrize(("stride", "dilation", "offset"), [(2, 1, 0), (3, 2, 1), (4, 3, 2), (5, -1, 4)])
def test_compress_keeps_the_terms_that_count(run, stride, dilation, offset):
    X, k = lw.placeholder((7,), lw.f32, "X"), lw.reduce_axis(7, "k")
    Y = lw.compute((12,), lambda i: lw.sum(X[k], k, where=(i - dilation * k) % stride == offset), "Y")
    s = lw.Schedule([X, Y])
    s.compress(s.loops(Y)[1])
    x = 2.0 ** np.arange(7, dtype=np.float32)
    counts = (np.arange(12)[:, None] - dilation * np.arange(7)) % stride == offset
    np.testing.assert_array_equal(run(s, x), counts @ x)


@pytest.mark.parametrize("rows", [0, 1, 37])
@pytest.mark.parametrize("tile", [1, 8])
def test_group_rows_in_any_order_with_some_masked(run, rows, tile):
    n, k = lw.size_var("n"), lw.reduce_axis(6, "k")
    X, W = lw.placeholder((n, 6), lw.f32, "X"), lw.placeholder((5, 4, 6), lw.f32, "W")
    E = lw.placeholder((n,), lw.i64, "E")

    def element(i, j):
        return lw.sum(X[i, k] * W[E[i], j, k], k, where=(E[i] >= 0) & (E[i] < 5)) + X[i, 0]

    s = lw.Schedule([X, W, E, Y := lw.compute((n, 4), element, "Y")])
    s.group_rows(s.loops(Y)[0], tile)
    x, w, e = whole(rows, 6), whole(5, 4, 6), RANDOM.choice([-1, 0, 1, 4, 4, 2**40], rows)
    products = np.einsum("ik,ijk->ij", x, w[e.clip(0, 4)]) * ((e >= 0) & (e < 5))[:, None]
    np.testing.assert_array_equal(run(s, x, w, e), products + x[:, :1])


@pytest.mark.parametrize("machine", ["cuda:sm_90", "cuda:sm_80", "rocm:gfx942"])
def test_a_scale_past_the_last_term_may_be_nan(machine):
    A, B = (lw.placeholder((64, 512), lw.f8e4m3, name) for name in "AB")
    Scale, Length = lw.placeholder((64, 4), lw.f32, "Scale"), lw.placeholder((), lw.i32, "Length")
    k = lw.reduce_axis(512, "k")
    C = lw.compute(
        (64, 64), lambda i, j: lw.sum(A[i, k] * B[j, k] * Scale[i, k // 128], k, where=k < Length[()])
    )
    a, b, scale = whole(64, 512), whole(64, 512), whole(64, 4)
    expected = (a * scale.repeat(128, 1))[:, :200] @ b[:, :200].T
    a[:, 200:] = scale[:, 2:] = np.nan
    s = lw.auto_schedule([A, B, Scale, Length, C], machine)
    assert "tensorize" in str(s.trace())
    narrow = (x.astype(ml_dtypes.float8_e4m3fn) for x in (a, b))
    np.testing.assert_array_equal(
        lw.simulate(s, *narrow, scale, np.array(200, np.int32), target=machine), expected
    )


def test_wgmma_adds_no_more_than_128_terms_of_fp8_at_a_time():
    A, B = (lw.placeholder((64, 512), lw.f8e5m2, name) for name in "AB")
    k = lw.reduce_axis(512, "k")
    s = lw.Schedule([A, B, C := lw.compute((64, 64), lambda i, j: lw.sum(A[i, k] * B[j, k], k))])
    i, j, k = s.loops(C)
    (group, rows), (step, terms) = s.split(i, 64), s.split(k, 256)
    s.reorder(group, step, rows, j, terms)
    s.bind_thread(group, lw.warpgroup)
    s.tensorize(rows)
    for operand in A, B:
        s.cache_shared(operand, step)
    a, b = whole(64, 512), whole(64, 512)
    narrow = (x.astype(ml_dtypes.float8_e5m2) for x in (a, b))
    np.testing.assert_array_equal(lw.simulate(s, *narrow, target="cuda:sm_90"), a @ b.T)
    code = lw.build(s, "cuda:sm_90").source("asm")
    assert code.count("wgmma.mma_async") == 4 * code.count("wgmma.wait_group")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, X, Y, i, j, k: s.reindex(X, i), "the factor that reads X also changes with k"),
        (lambda s, X, Y, i, j, k: s.reindex(X), "a loop for each dimension"),
        (lambda s, X, Y, i, j, k: s.reindex(X, i, k, k), "k must be a bounded loop of Y, named once"),
        (lambda s, X, Y, i, j, k: s.reindex(Y, i, k), "no factor of the terms of Y reads Y"),
        (
            lambda s, X, Y, i, j, k: (s.unroll(j), s.reindex(X, i, k)),
            "have only been split, fused or reordered",
        ),
        (lambda s, X, Y, i, j, k: s.compress(k), r"need a mask such as \(y - k\) % 2 == 0"),
        (lambda s, X, Y, i, j, k: s.compress(i), "i must be an axis of a plain reduction"),
        (lambda s, X, Y, i, j, k: s.fuse_sums(Y), "the term of Y must be a sum of a fixed length"),
        (lambda s, X, Y, i, j, k: s.group_rows(i, 8), "an index from data that only i decides"),
        (lambda s, X, Y, i, j, k: s.group_rows(i, 0), "a tile has 1 to 1024 rows, not 0"),
        (lambda s, X, Y, i, j, k: s.compute_root(X), "X has no loops: it is an input"),
    ],
)
def test_refusals(step, message):
    X, _, Y = arguments = strided(11)
    s = lw.Schedule(arguments)
    with pytest.raises(lw.ScheduleError, match=message):
        step(s, X, Y, *s.loops(Y))
