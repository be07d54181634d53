"""Scatters, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)
NUMPY = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def like(x, name):
    return lw.placeholder(x.shape, lw.Array.from_host(x, "host").dtype, name)


def scattered(base, rows, values, combine):
    expected, counts = base.copy(), (rows >= 0) & (rows < len(base))
    if combine == "set":
        for row, value in zip(rows[counts], values[counts], strict=True):
            expected[row] = value
    else:
        with np.errstate(invalid="ignore"):
            NUMPY[combine].at(expected, rows[counts], values[counts])
    return expected


def into_rows(Base, Rows, Values, combine):
    t, *columns = [lw.reduce_axis(extent, name) for extent, name in zip(Values.shape, "te", strict=False)]
    inside = (Rows[t] >= 0) & (Rows[t] < Base.shape[0])
    return lw.scatter(Base, (Rows[t], *columns), Values[(t, *columns)], [t, *columns], "out", combine, inside)


def drawn(count, height, width, dtype):
    """Skewed rows, some of them outside."""
    rows = np.where(RANDOM.random(count) < 0.5, 1, RANDOM.integers(-2, height + 2, count)).astype(np.int32)
    base, values = (RANDOM.integers(-3, 4, (n, *width)).astype(dtype) for n in (height, count))
    return base, rows, values


@pytest.mark.parametrize(
    ("combine", "dtype", "count", "height", "width"),
    [
        ("set", np.float32, 50, 9, (8,)),
        ("set", np.float16, 1500, 300, (3,)),
        ("set", np.int64, 1100, 2000, ()),
        ("sum", np.float32, 100, 17, (12,)),
        ("sum", np.float32, 1300, 40, (8,)),
        ("sum", np.float64, 700, 5, ()),
        ("sum", ml_dtypes.bfloat16, 40, 6, (8,)),
        ("sum", np.int32, 9000, 30, ()),
        ("sum", np.int64, 300, 5000, (2,)),
        ("sum", np.uint8, 600, 3, ()),
        ("max", np.float32, 9000, 7, ()),
        ("min", np.float64, 300, 20, (4,)),
        ("min", np.uint32, 300, 20, ()),
        ("max", np.int16, 90, 20, (2,)),
        ("sum", np.float32, 0, 4, (4,)),
        ("set", np.float32, 0, 4, ()),
        ("sum", np.float32, 5, 0, (4,)),
    ],
)
def test_duplicate_and_masked_rows(run, combine, dtype, count, height, width):
    arrays = drawn(count, height, width, dtype)
    inputs = [like(x, name) for x, name in zip(arrays, ["base", "rows", "values"], strict=True)]
    np.testing.assert_array_equal(
        run([*inputs, into_rows(*inputs, combine)], *arrays), scattered(*arrays, combine)
    )


@pytest.mark.parametrize("combine", ["set", "sum", "max"])
def test_run_time_sizes(target, combine):
    count, height, width = map(lw.size_var, "nhw")
    inputs = [
        lw.placeholder((height, width)),
        lw.placeholder((count,), lw.i32),
        lw.placeholder((count, width)),
    ]
    kernel = lw.build([*inputs, into_rows(*inputs, combine)], target)
    for sizes in (1, 1, (4,)), (5000, 300, (8,)), (300, 70_000, (4,)), (0, 3, (4,)):
        arrays = drawn(*sizes, np.float32)
        np.testing.assert_array_equal(kernel(*arrays), scattered(*arrays, combine))


@pytest.mark.parametrize("combine", ["max", "min"])
@pytest.mark.parametrize("count", [64, 5000])
def test_nans_and_infinities_in_an_extreme(run, combine, count):
    base, rows, values = drawn(count, 40, (), np.float32)
    base[[2, 3, 4]], values[:6], rows[:6] = (
        [np.nan, -np.nan, -np.inf],
        [np.nan, -np.nan, np.inf, -np.inf, 5, -5],
        [5, 6, 7, 8, 2, 3],
    )
    inputs = [like(x, "x") for x in (base, rows, values)]
    np.testing.assert_array_equal(
        run([*inputs, into_rows(*inputs, combine)], base, rows, values),
        scattered(base, rows, values, combine),
    )


def test_float_sums_repeat_their_bits_under_skew(target):
    base, rows, _ = drawn(60_000, 500, (16,), np.float32)
    values = RANDOM.standard_normal((60_000, 16), np.float32)
    inputs = [like(x, "x") for x in (base, rows, values)]
    kernel = lw.build([*inputs, into_rows(*inputs, "sum")], target)
    first = kernel(base, rows, values)
    np.testing.assert_allclose(first, scattered(base.astype(np.float64), rows, values, "sum"), atol=2e-4)
    assert all(kernel(base, rows, values).tobytes() == first.tobytes() for _ in range(3))


def histogram(count):
    X, k = lw.placeholder((count,), lw.u8, "X"), lw.reduce_axis(count, "k")
    return X, lw.scatter(lw.compute((256,), lambda b: 0, "zeros"), (X[k],), 1, [k], "counts", combine="sum")


def test_a_histogram_gathers_in_shared_memory(run):
    x = RANDOM.integers(0, 256, 40_003, np.uint8)
    np.testing.assert_array_equal(run(list(histogram(len(x))), x), np.bincount(x, minlength=256))
    assert "atomic_add(counts_shared" in str(lw.auto_schedule(list(histogram(len(x))), "cuda:sm_90"))

    X, counts = histogram(1000)
    s = lw.Schedule([X, counts])
    block, step, thread = s.split(s.loops(counts)[0], [3, None, 48])
    s.bind_thread(block, lw.block_x)
    s.bind_thread(thread, lw.thread_x)
    s.cache_write(counts, step, lw.shared)
    np.testing.assert_array_equal(run(s, x[:1000]), np.bincount(x[:1000], minlength=256))


def test_windows_that_overlap_and_axes_that_depend_on_data(run):
    X, N = lw.placeholder((30, 3), lw.f32, "X"), lw.placeholder((), lw.i32, "N")
    i, r = lw.reduce_axis(lw.minimum(N[()], 30), "i"), lw.reduce_axis(3, "r")
    zeros = lw.compute((61,), lambda j: 0.0, "zeros")
    outputs = [
        lw.scatter(zeros, (2 * i + r,), X[i, r], [i, r], combine, combine) for combine in ("sum", "set")
    ]
    x = RANDOM.integers(1, 9, (30, 3)).astype(np.float32)
    places = (2 * np.arange(21)[:, None] + np.arange(3)).ravel()
    for got, combine in zip(run([X, N, *outputs], x, np.array(21, np.int32)), ("sum", "set"), strict=True):
        np.testing.assert_array_equal(got, scattered(np.zeros(61), places, x[:21].ravel(), combine))


@pytest.mark.parametrize("size", [20_000, lw.size_var("n")])
@pytest.mark.parametrize("clamped", [False, True])
def test_a_running_count_gives_places_that_differ(run, size, clamped):
    X, i = lw.placeholder((size,), lw.f32, "X"), lw.reduce_axis(size, "i")
    keep = lw.compute(X.shape, lambda i: lw.select(X[i] > 0, 1, 0), "keep")
    count = lw.scan(X.shape, lambda i: X[i] > 0 if clamped else lw.cast(keep[i], lw.i64), "count")
    place = lw.clamp(count[i] - 1, 0, size - 1) if clamped else count[i] - keep[i]
    kept = lw.scatter(lw.compute(X.shape, lambda i: 0.0), (place,), X[i], [i], "kept", where=keep[i] == 1)
    x = RANDOM.standard_normal(20_000, np.float32)
    np.testing.assert_array_equal(run([X, kept], x), np.pad(x[x > 0], (0, (x <= 0).sum())))
    assert lw.build([X, kept], "cuda:sm_90").report().workspace_bytes < 200


@pytest.mark.parametrize("combine", ["set", "sum", "max"])
@pytest.mark.parametrize("is_same_array", [True, False])
def test_in_place_touches_only_what_it_writes(run, combine, is_same_array):
    base, rows, values = drawn(10, 2000, (8,), np.float32)
    inputs = [like(x, "x") for x in (base, rows, values)]
    out, expected = into_rows(*inputs, combine), scattered(base, rows, values, combine)
    result = base if is_same_array else np.empty_like(base)
    run(lw.Schedule([*inputs, out], in_place={out: inputs[0]}), base, rows, values, result)
    np.testing.assert_array_equal(result, expected)
    kernel = lw.build([*inputs, out], "cuda:sm_90", in_place={out: inputs[0]})
    assert kernel.report().workspace_bytes < 1000 and "skipped if the output is in place" in kernel.source()


def test_in_place_reads_the_base_as_it_was(run):
    X, k = lw.placeholder((500,), lw.i32, "X"), lw.reduce_axis(500, "k")
    Y = lw.scatter(X, (X[k] % 500,), X[499 - k], [k], "Y", "sum")
    x = RANDOM.integers(0, 999, 500, np.int32)
    expected = scattered(x, x % 500, x[::-1], "sum")
    run(lw.Schedule([X, Y], in_place={Y: X}), x, x)
    np.testing.assert_array_equal(x, expected)


def test_a_token_is_appended_by_one_launch(target):
    cache, new = lw.placeholder((3, 2, 50, 8), lw.f16, "cache"), lw.placeholder((3, 2, 8), lw.f16, "new")
    at, (b, h, e) = lw.placeholder((3,), lw.i64, "at"), map(lw.reduce_axis, new.shape)
    out = lw.scatter(cache, (b, h, lw.clamp(at[b], 0, 49), e), new[b, h, e], [b, h, e], "out")
    kernel = lw.Kernel.from_bytes(lw.build([cache, new, at, out], target, in_place={out: cache}).to_bytes())
    old, token, places = (
        RANDOM.random(cache.shape).astype(np.float16),
        np.ones(new.shape, np.float16),
        np.array([4, 0, 49]),
    )
    expected = old.copy()
    expected[np.arange(3), :, places] = token
    np.testing.assert_array_equal(kernel(old, token, places), expected)
    kernel(old, token, places, old)
    np.testing.assert_array_equal(old, expected)
    assert kernel.source().count("launch kernel") == 2


def test_refusals():
    base, J, k = (
        lw.placeholder((8,), lw.i32, "base"),
        lw.placeholder((20,), lw.i32, "J"),
        lw.reduce_axis(20, "k"),
    )
    for arguments, message in [
        (
            ((J[k],), 1, [k], "Y"),
            r"Y writes Y\[.*J\[k\].*can be negative; bound the index with where=, or clamp",
        ),
        (((J[k],), 1, [k], "Y", "set", J[k] >= 0), "must stay below 8"),
        (((k % 8,), J[k + 1], [k], "Y"), r"Y reads J\[k \+ 1\]"),
        (((k % 8,), 1.5, [k], "Y"), "the literal 1.5 does not fit i32"),
        (((k % 8,), J[k] / 2, [k], "Y"), "Y is declared i32, but its elements are f32"),
        (((k % 8, 0), 1, [k], "Y"), "base has 1 dimensions, but Y gives 2 indices"),
        (((k % 8,), 1, [], "Y"), "Y uses k, which is neither one of its axes"),
        (((k % 8,), 1, [k, k], "Y"), "Y is given the axis k twice"),
        (
            ((0,), 1, [lw.reduce_axis(lw.cast(J[0], lw.i64) << 20)], "Y"),
            r"depends on data; bound it with minimum\(\)",
        ),
        (((k % 8,), 1, [k], "Y", "prod"), "Y cannot combine by 'prod'"),
    ]:
        with pytest.raises(lw.DefinitionError, match=message):
            lw.scatter(base, *arguments)
    Y = lw.scatter(base, (k % 8,), 1, [k], "Y", "sum")
    Z = lw.compute((8,), lambda i: Y[i], "Z")
    s = lw.Schedule([base, Z])
    for step, message in [
        (lambda: s.compute_inline(Y), "Y is a scatter, not a formula"),
        (lambda: s.compute_at(Y, s.loops(Z)[0]), "Y is a scatter"),
        (lambda: s.reverse_compute_inline(Z), "Z must read each element of Y"),
        (lambda: s.cache_write(Y, s.loops(Y)[0]), "with scope=shared"),
    ]:
        with pytest.raises(lw.ScheduleError, match=message):
            step()
