"""Scans, against NumPy. Small whole numbers keep every order of association exact."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)
LINEAR = lw.reducer(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), identity=(1, 0))
NUMPY = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def whole(shape, dtype=np.float32):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def accumulated(x, combine="sum", axis=-1, reverse=False):
    turn = (lambda y: np.flip(y, axis)) if reverse else (lambda y: y)
    return turn(NUMPY[combine].accumulate(turn(x), axis))


def linear_reference(a, b):
    h = b.astype(np.float64)
    for t in range(1, h.shape[-1]):
        h[..., t] += a[..., t] * h[..., t - 1]
    return h


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((0,), 0),
        ((3, 0), 1),
        ((0, 5), 1),
        ((1000,), 0),
        ((40_001,), 0),
        ((37, 13), 1),
        ((3, 20_000), 1),
        ((700, 36), 0),
        ((3, 300, 5), 1),
        ((40, 1), 0),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_prefix_sums(run, shape, axis, reverse):
    X = lw.placeholder(shape, lw.f32, "X")
    x = whole(shape)
    got = run([X, lw.scan(shape, lambda *at: X[at], "Y", axis=axis, reverse=reverse)], x)
    np.testing.assert_array_equal(got, accumulated(x, "sum", axis, reverse))


@pytest.mark.parametrize("axis", [0, 1])
def test_run_time_sizes_and_strides(target, axis):
    X = lw.placeholder((lw.size_var("m"), lw.size_var("n")), lw.i64, "X")
    kernel = lw.build([X, lw.scan(X.shape, lambda i, j: X[i, j], "Y", axis=axis)], target)
    for shape in (1, 1), (0, 3), (3, 0), (2, 9_000), (300, 7), (64, 64):
        x = whole(shape, np.int64) << 40
        np.testing.assert_array_equal(kernel(x), x.cumsum(axis))
        np.testing.assert_array_equal(kernel(x[::-1].T), x[::-1].T.cumsum(axis))


@pytest.mark.parametrize(
    ("combine", "given", "result"),
    [
        ("prod", np.float64, np.float64),
        ("max", np.float16, np.float32),
        ("min", np.int8, np.int8),
        ("sum", np.bool_, np.int32),
        ("sum", np.uint8, np.uint32),
        ("max", np.bool_, np.bool_),
    ],
)
def test_types_are_those_of_the_reductions(run, combine, given, result):
    x = (
        (RANDOM.choice([-1, 1], 18_000) if combine == "prod" else RANDOM.standard_normal(18_000) * 30)
        .astype(np.int64)
        .astype(given)
    )
    X = lw.placeholder(x.shape, lw.Array.from_host(x, "host").dtype, "X")
    got = run([X, lw.scan(x.shape, lambda i: X[i], "Y", combine=combine)], x)
    assert got.dtype == result
    np.testing.assert_array_equal(got, accumulated(x.astype(result), combine))


@pytest.mark.parametrize("combine", ["sum", "max"])
def test_a_nan_spoils_only_what_follows(run, combine):
    X, x = lw.placeholder((20_000,), lw.f32, "X"), whole(20_000)
    x[12_345], x[777] = np.nan, np.inf
    np.testing.assert_array_equal(
        run([X, lw.scan(X.shape, lambda i: X[i], "Y", combine)], x), accumulated(x, combine)
    )


@pytest.mark.parametrize("shape", [(3, 100), (2, 13_000)])
def test_a_reducer_that_does_not_commute(run, shape):
    A, B = lw.placeholder(shape, lw.f32, "A"), lw.placeholder(shape, lw.f32, "B")
    _, H = lw.scan(shape, lambda r, t: (A[r, t], B[r, t]), ["decay", "H"], combine=LINEAR)
    a, b = RANDOM.choice(np.float32([-1, 1]), shape), whole(shape)
    np.testing.assert_array_equal(run([A, B, H], a, b), linear_reference(a, b))


def test_producers_and_consumers_join_the_scan(run):
    X, k = lw.placeholder((4, 900), lw.f32, "X"), lw.reduce_axis(900, "k")
    square = lw.compute(X.shape, lambda r, i: X[r, i] * X[r, i], "square")
    total = lw.scan(X.shape, lambda r, i: square[r, i], "total")
    before = lw.compute(X.shape, lambda r, i: total[r, i] - square[r, i], "before")
    x = whole((4, 900))
    np.testing.assert_array_equal(run([X, before], x), (x * x).cumsum(1) - x * x)
    assert len(lw.build([X, before], "cuda:sm_90").report().launches) == 1
    np.testing.assert_array_equal(run([X, lw.scan((4,), lambda r: lw.sum(X[r, k], k))], x), x.sum(1).cumsum())


def test_in_place(run):
    X, x = lw.placeholder((30_000,), lw.f32, "X"), whole(30_000)
    Y, expected = lw.scan(X.shape, lambda i: X[i], "Y"), x.cumsum()
    run(lw.Schedule([X, Y], in_place={Y: X}), x, x)
    np.testing.assert_array_equal(x, expected)


def random_schedule(s, Y, random):
    """Each loop of the scan is serial, unrolled, vectorized or bound, and the rows' lie among them."""
    rows, along = s.loops(Y) if Y.name == "rows" else s.loops(Y)[::-1]
    outer, *inner = s.split(
        along, [None, *(int(random.choice([1, 2, 3, 4, 8])) for _ in range(random.integers(1, 4)))]
    )
    row_block, row = s.split(rows, int(random.integers(1, 4)))
    order = [outer, *inner]
    order.insert(random.integers(len(order) + 1), row)
    s.reorder(row_block, *order)
    s.bind_thread(row_block, lw.block_y)
    if random.integers(2):
        s.bind_thread(outer, lw.block_x)
    axes = [lw.thread_x, lw.thread_y, lw.thread_z]
    for loop in [*inner, row]:
        mark = random.integers(5)
        if mark < 2 and axes:
            s.bind_thread(loop, axes.pop(random.integers(len(axes))))
        elif mark < 4:
            (s.unroll if mark == 2 else s.vectorize)(loop)


@pytest.mark.parametrize("seed", range(12))
def test_no_schedule_changes_the_answer(run, seed):
    random = np.random.default_rng(seed)
    axis, reverse = random.integers(2, size=2).tolist()
    shape = (int(random.integers(1, 6)), int(random.integers(1, 700)))[:: 1 if axis else -1]
    A, B = lw.placeholder(shape, lw.i32, "A"), lw.placeholder(shape, lw.i32, "B")
    _, Y = lw.scan(
        shape,
        lambda i, j: (A[i, j], B[i, j]),
        ["decay", "rows" if axis else "columns"],
        LINEAR,
        axis,
        bool(reverse),
    )
    s = lw.Schedule([A, B, Y])
    random_schedule(s, Y, random)
    a, b = random.choice(np.int32([-1, 1]), shape), random.integers(-9, 9, shape, np.int32)

    def in_order(x):
        return np.swapaxes(x, axis, 1)[:, :: -1 if reverse else 1]

    np.testing.assert_array_equal(in_order(run(s, a, b)), linear_reference(in_order(a), in_order(b)))


def test_a_scan_runs_as_it_is_defined_or_in_another_stage(run):
    X, x = lw.placeholder((5, 1100), lw.f32, "X"), whole((5, 1100))
    down = lw.scan(X.shape, lambda i, j: X[i, j], "down", axis=0)
    s = lw.Schedule([X, down])
    s.split(s.loops(down)[0], 2)
    np.testing.assert_array_equal(run(s, x), x.cumsum(0))

    along = lw.scan((5, 64), lambda i, j: X[i, j], "along")
    Y = lw.compute((5, 64), lambda i, j: along[i, j] - along[i, 63 - j], "Y")
    s = lw.Schedule([X, Y])
    row, column = s.loops(Y)
    s.bind_thread(row, lw.block_x)
    s.bind_thread(column, lw.thread_x)
    s.compute_at(along, row, lw.shared)
    s.bind_thread(s.split(s.loops(along)[1], 2)[0], lw.thread_x)
    sums = x[:, :64].cumsum(1)
    np.testing.assert_array_equal(run(s, x), sums - sums[:, ::-1])


def test_a_block_for_each_term(run):
    X, x = lw.placeholder((40,), lw.f32, "X"), whole(40)
    Y = lw.scan(X.shape, lambda i: X[i], "Y")
    s = lw.Schedule([X, Y])
    s.bind_thread(s.loops(Y)[0], lw.block_x)
    np.testing.assert_array_equal(run(s, x), x.cumsum())


def test_floats_repeat_their_bits(target):
    X, x = lw.placeholder((1 << 22,), lw.f32, "X"), RANDOM.standard_normal(1 << 22, np.float32)
    kernel = lw.build([X, lw.scan(X.shape, lambda i: X[i], "Y")], target)
    first = kernel(x)
    np.testing.assert_allclose(first, x.cumsum(dtype=np.float64), atol=2e-3)
    assert all(kernel(x).tobytes() == first.tobytes() for _ in range(3))


def test_refusals():
    X = lw.placeholder((lw.size_var("n"),), lw.f32, "X")
    with pytest.raises(lw.DefinitionError, match="Y cannot combine by 'mean'"):
        lw.scan(X.shape, lambda i: X[i], "Y", "mean")
    with pytest.raises(lw.DefinitionError, match="Y has 1 dimensions, so it has no axis 1 to scan along"):
        lw.scan(X.shape, lambda i: X[i], "Y", axis=1)
    Y = lw.scan(X.shape, lambda i: X[i], "Y")
    s = lw.Schedule([X, Y])
    outer, middle, inner = s.split(s.loops(Y)[0], [4, None, 8])
    for step, message in [
        (lambda: s.reorder(inner, outer), "or the scan Y would read elements before they are computed"),
        (lambda: s.bind_thread(outer, lw.thread_x), "so i1 needs a constant extent"),
        (
            lambda: s.bind_thread(inner, lw.block_x),
            "only the outermost loop of the scan Y can be bound to blocks",
        ),
        (lambda: s.persistent(outer), "none is persistent"),
        (lambda: s.reverse(middle), "a scan takes reverse=True"),
        (lambda: s.cache_write(Y, outer), "Y is a scan"),
    ]:
        with pytest.raises(lw.ScheduleError, match=message):
            step()
