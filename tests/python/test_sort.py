"""ops.sort and ops.top_k, against NumPy's stable sort."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def drawn(shape, dtype):
    """With ties, and with every special value."""
    x = np.round(RANDOM.standard_normal(shape) * 40)
    if np.dtype(dtype).kind not in "iub":
        return np.where(
            RANDOM.random(shape) < 0.1,
            RANDOM.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], shape),
            x / 8,
        ).astype(dtype)
    return (x.astype(np.int64) * 0x0101010101010101 // 3).astype(dtype)


def order_of(x, axis, descending):
    x = x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def check(got, x, order, axis):
    values, positions = got
    assert (values.dtype, positions.dtype) == (x.dtype, np.int64)
    np.testing.assert_array_equal(positions, order)
    assert values.tobytes() == np.take_along_axis(x, order, axis).tobytes()


def like(x):
    return lw.placeholder(x.shape, lw.Array.from_host(x, "host").dtype, "X")


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "descending"),
    [
        ((5, 37), -1, np.float32, False),
        ((3, 20, 4), 1, np.float64, True),
        ((700,), 0, np.float32, True),
        ((600, 2), 0, ml_dtypes.bfloat16, False),
        ((2, 1025), 1, np.int8, False),
        ((530,), 0, np.uint64, True),
        ((2, 30), 1, np.bool_, True),
        ((3, 0), 1, np.float32, False),
        ((0, 600), 1, np.int32, False),
    ],
)
def test_sort(run, shape, axis, dtype, descending):
    x = drawn(shape, dtype)
    X = like(x)
    check(run([X, *lw.ops.sort(X, axis, descending)], x), x, order_of(x, axis, descending), axis)


def test_run_time_sizes(target):
    X = lw.placeholder((lw.size_var("rows"), lw.size_var("n")), lw.f32, "X")
    kernel = lw.build([X, *lw.ops.sort(X), *lw.ops.top_k(X, 2)], target)
    for shape in (1, 4), (2, 100_000), (40, 132):
        x = drawn(shape, np.float32)
        got = kernel(x)
        check(got[:2], x, order_of(x, 1, False), 1)
        check(got[2:], x, order_of(x, 1, True)[:, :2], 1)
    with pytest.raises(lw.CallError, match="top_k"):
        kernel(np.zeros((1, 1), np.float32))


@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype"),
    [
        ((3, 256), 1, 8, np.float32),
        ((5001, 2), 0, 3, np.float16),
        ((2, 3000), 1, 20, np.int32),
        ((2, 9), 1, 9, np.float32),
        ((100,), 0, 1, np.uint8),
        ((2, 90), 1, 4, np.float64),
        ((2, 9), 1, 0, np.float32),
        ((1, 9000), 1, 16, np.float32),
    ],
)
def test_top_k(run, shape, axis, k, dtype):
    x = drawn(shape, dtype)
    X = like(x)
    check(run([X, *lw.ops.top_k(X, k, axis)], x), x, np.take(order_of(x, axis, True), range(k), axis), axis)


def test_refusals():
    X = lw.placeholder((4, 8), lw.f32, "X")
    for call, message in [
        (lambda: lw.ops.top_k(X, 9), r"top_k cannot take 9 from the 8 along axis -1 of X: f32\[4, 8\]"),
        (lambda: lw.ops.top_k(X, -1), "top_k cannot take -1"),
        (lambda: lw.ops.sort(X, 2), "X has 2 dimensions, so it has no axis 2 to take sort along"),
        (lambda: lw.ops.sort(X[0, 0]), "ops.sort cannot take"),
    ]:
        with pytest.raises(lw.DefinitionError, match=message):
            call()
