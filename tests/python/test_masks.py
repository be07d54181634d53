"""Reductions with where=, against NumPy."""

import numpy as np
import pytest

import lanewise as lw

ROWS, COLUMNS = 37, 70
LENGTHS = np.resize(np.array([-5, 0, 1, 33, 70, 2**31 - 1], np.int32), ROWS)

MASKS = {
    "causal": lambda i, k, length: k <= i,
    "from the diagonal on": lambda i, k, length: k >= i,
    "empty at first": lambda i, k, length: k + 3 < i,
    "band": lambda i, k, length: (k - i < 9) & (i - k <= 4),
    "constant": lambda i, k, length: k < 5,
    "never": lambda i, k, length: k < -2,
    "scaled": lambda i, k, length: 2 * k < i,
    "below a length": lambda i, k, length: k < length,
    "up to a length": lambda i, k, length: length >= k,
    "mixed": lambda i, k, length: (k < length) & (k % 3 != 1) & (k <= i + 40),
}


def position(find):
    return lambda x, mask: np.array(
        [np.flatnonzero(m)[find(row[m])] if m.any() else 0 for row, m in zip(x, mask, strict=True)]
    )


REDUCTIONS = [
    (lw.sum, lambda x, mask: np.sum(x, 1, where=mask)),
    (lw.reduce_max, lambda x, mask: np.max(x, 1, where=mask, initial=-np.inf)),
    (lw.reduce_min, lambda x, mask: np.min(x, 1, where=mask, initial=np.inf)),
    (lw.reduce_fmax, lambda x, mask: np.fmax.reduce(x, 1, where=mask, initial=np.nan)),
    (lw.argmax, position(np.argmax)),
    (lw.argmin, position(np.argmin)),
]


@pytest.mark.parametrize("columns", [COLUMNS, lw.size_var("n")], ids=["fixed", "run-time"])
@pytest.mark.parametrize("name", MASKS)
def test_a_masked_term_adds_nothing_even_if_it_is_nan(name, columns, target):
    X, lengths = lw.placeholder((ROWS, columns), lw.f32, "X"), lw.placeholder((ROWS,), lw.i32, "lengths")
    k = lw.reduce_axis(columns, "k")
    results = [
        lw.compute(
            (ROWS,), lambda i, reduce=reduce: reduce(X[i, k], k, where=MASKS[name](i, k, lengths[i])), f"R{n}"
        )
        for n, (reduce, _) in enumerate(REDUCTIONS)
    ]
    mask = np.broadcast_to(
        MASKS[name](np.arange(ROWS)[:, None], np.arange(COLUMNS), LENGTHS[:, None]), (ROWS, COLUMNS)
    )
    x = np.where(mask, np.random.default_rng(0).integers(-9, 9, mask.shape), np.nan).astype(np.float32)
    x[5] = np.where(mask[5], -np.inf, 0)  # ties with what stands for a masked term
    found = lw.build([X, lengths, *results], target)(x, LENGTHS)
    for result, (_, expected) in zip(found, REDUCTIONS, strict=True):
        np.testing.assert_array_equal(result, expected(x, mask))


@pytest.mark.parametrize("taps", [3, 40])
def test_the_mask_proves_reads_in_bounds(taps, target):
    X, k = lw.placeholder((50,), lw.i32, "X"), lw.reduce_axis(taps, "k")
    behind = lw.compute((50,), lambda i: lw.sum(X[i - k], k, where=k <= i), "behind")
    ahead = lw.compute((50,), lambda i: lw.sum(X[i + k], k, where=i + k < 50), "ahead")
    x = np.arange(50, dtype=np.int32) ** 2
    sums = np.convolve(x, np.ones(taps, np.int32))
    np.testing.assert_array_equal(lw.build([X, behind, ahead], target)(x), [sums[:50], sums[taps - 1 :]])


def test_a_mask_spans_several_axes(target):
    X = lw.placeholder((40, 40), lw.i8, "X")
    r, s = lw.reduce_axis(40, "r"), lw.reduce_axis(40, "s")
    total = lw.compute((40,), lambda i: lw.sum(X[r, s], [r, s], where=(s <= r) & (r < i)), "total")
    place = lw.compute((40,), lambda i: lw.argmax(X[r, s], [r, s], where=s <= i), "place")
    x = np.random.default_rng(1).integers(-128, 128, (40, 40)).astype(np.int8)
    totals, places = lw.build([X, total, place], target)(x)
    np.testing.assert_array_equal(totals, [np.tril(x)[:i].sum() for i in range(40)])
    np.testing.assert_array_equal(
        places, [np.where(np.arange(40) <= i, x, -np.inf).argmax() for i in range(40)]
    )


def test_a_triangle_is_a_shorter_loop():
    A, B = lw.placeholder((256, 256), lw.f32, "A"), lw.placeholder((256, 256), lw.f32, "B")
    k = lw.reduce_axis(256, "k")
    C = lw.compute((256, 256), lambda i, j: lw.sum(A[i, k] * B[k, j], k, where=k <= i), "C")
    assert "for k in range(i + 1)" in str(lw.Schedule([A, B, C]))


def test_a_mask_must_be_a_condition():
    X, k = lw.placeholder((8,), lw.f32, "X"), lw.reduce_axis(8, "k")
    with pytest.raises(lw.DefinitionError, match=r"where needs a condition, but X\[k\] is f32"):
        lw.sum(X[k], k, where=X[k])
