"""Several results of one stage, and reducers of the user's own."""

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)


def merge_moments(a, b, divisor=lambda count: lw.maximum(count, 1)):
    count, delta = a[0] + b[0], b[1] - a[1]
    share = b[0] / divisor(count)
    return count, a[1] + delta * share, a[2] + b[2] + delta * delta * a[0] * share


def test_one_stage_gives_several_tensors(run):
    X, k = lw.placeholder((9, 300), lw.f32, "X"), lw.reduce_axis(300, "k")
    low, high = lw.compute(
        (9,), lambda i: (lw.reduce_min(X[i, k], k), lw.reduce_max(X[i, k], k)), ["low", "high"]
    )
    s = lw.Schedule([X, high, low])
    assert len(s.stages()) == 1 and s.loops(low) == s.loops(high)
    x = RANDOM.standard_normal((9, 300), np.float32)
    got_high, got_low = run(s, x)
    np.testing.assert_array_equal([got_low, got_high], [x.min(1), x.max(1)])


def test_a_member_that_nothing_needs_is_not_stored(run):
    X = lw.placeholder((lw.size_var("n"),), lw.i32, "X")
    quotient, _, is_odd = lw.compute(
        X.shape, lambda i: (X[i] // 3, X[i] % 3, X[i] % 2 == 1), ["q", "r", "odd"]
    )
    Y = lw.compute(X.shape, lambda i: lw.select(is_odd[i], quotient[i], -1), "Y")
    x = RANDOM.integers(-99, 99, 77, np.int32)
    np.testing.assert_array_equal(run([X, Y], x), np.where(x % 2 == 1, x // 3, -1))
    assert lw.build([X, Y], "host").report().workspace_bytes == 0


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("length", [20, 300])
def test_the_tensors_of_a_recurrence_read_each_other(run, spread, length):
    X = lw.placeholder((5, length), lw.i32, "X")

    def advance(last, count, r, t):
        before = lw.select(t > 0, count[r, t - 1], 0)
        return lw.cast(X[r, t] + before, lw.f32), before + lw.select(t > 0, last[r, t - 1] > X[r, t], False)

    step = advance if spread else lambda own, r, t: advance(*own, r, t)
    last, _ = lw.recurrence(X.shape, [lw.f32, lw.i32], step, ["last", "count"])
    x = RANDOM.integers(0, 50, (5, length), np.int32)
    expected, count = np.zeros(x.shape), 0
    for t in range(length):
        expected[:, t] = x[:, t] + count
        count = count + (expected[:, t - 1] > x[:, t]) * (t > 0)
    np.testing.assert_array_equal(run([X, last], x), expected)


@pytest.mark.parametrize(
    "divisor", [lambda count: lw.maximum(count, 1), lambda count: count], ids=["guarded", "plain"]
)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((7, 1001), np.float32), ((1, 9000), np.float64), ((70, 3), np.float32)]
)
def test_welford(run, divisor, shape, dtype):
    welford = lw.reducer(lambda a, b: merge_moments(a, b, divisor), identity=(0, 0, 0))
    X, k = (
        lw.placeholder(shape, lw.f64 if dtype == np.float64 else lw.f32, "X"),
        lw.reduce_axis(shape[1], "k"),
    )

    def moments(i):
        count, mean, m2 = lw.reduce(welford, (1.0, X[i, k], 0.0), k)
        return mean, m2 / count

    x = RANDOM.standard_normal(shape).astype(dtype) + 100
    mean, variance = run([X, *lw.compute(shape[:1], moments, ["mean", "variance"])], x)
    assert mean.dtype == dtype
    np.testing.assert_allclose(mean, x.mean(1, np.float64), rtol=8 * np.finfo(dtype).eps)
    np.testing.assert_allclose(variance, x.var(1, np.float64), rtol=3000 * np.finfo(dtype).eps)


def test_reducers_of_integers_and_of_one_value_with_a_mask(run):
    X, k = lw.placeholder((6, 200), lw.i32, "X"), lw.reduce_axis(200, "k")
    parity = lw.reducer(lambda a, b: a ^ b, 0)
    best_two = lw.reducer(
        lambda a, b: (lw.maximum(a[0], b[0]), lw.maximum(lw.minimum(a[0], b[0]), lw.maximum(a[1], b[1]))),
        (-np.inf, -np.inf),
    )
    outputs = lw.compute(
        (6,),
        lambda i: (
            lw.reduce(parity, X[i, k], k, where=k % 3 != i),
            lw.reduce(best_two, (X[i, k], -(2**31)), k)[1],
        ),
        ["parity", "second"],
    )
    x = RANDOM.integers(-(10**6), 10**6, (6, 200), np.int32)
    got_parity, second = run([X, *outputs], x)
    np.testing.assert_array_equal(
        got_parity, np.bitwise_xor.reduce(x * (np.arange(200) % 3 != np.arange(6)[:, None]), 1)
    )
    np.testing.assert_array_equal(second, np.sort(x)[:, -2])


@pytest.mark.parametrize(
    ("function", "identity", "message"),
    [
        (lambda a, b: a - b, 0, r"not associative: for a = \d.*, f\(f\(a, b\), c\) is"),
        (lambda a, b: (a + b) / 2, 0, "not associative"),
        (lambda a, b: a + b, 1, r"does not have 1 as its identity: f\(1, \d"),
        (lw.maximum, 0, r"does not have 0 as its identity: f\(0, -3\) is 0"),
        (lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (0, 0), "as its identity"),
        (lambda a, b: (a & b) + 1, 0, "not associative"),
        (lambda a, b: a + b, lw.size_var("n"), "must be made of numbers, not n"),
        (lambda a, b: a + b, (), "has 0 elements"),
        (3, 0, "expected a function"),
    ],
)
def test_a_bad_reducer_is_refused(function, identity, message):
    with pytest.raises(lw.DefinitionError, match=message):
        lw.reducer(function, identity)


def test_a_reducer_that_does_not_fit_its_use_is_refused():
    X, k = lw.placeholder((8,), lw.f32, "X"), lw.reduce_axis(8, "k")
    linear = lw.reducer(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), identity=(1, 0), name="linear")
    for reducer, terms, message in [
        (linear, (X[k], X[k]), r"linear is not commutative: for a = \("),
        (linear, X[k], "linear combines tuples of 2, but is given 1 terms"),
        (lw.reducer(lambda a, b: a + b + X[0], 0), X[k], r"uses X\[0\], but may use only its two operands"),
        (lw.reducer(lambda a, b: (a, b), 0), X[k], "returns 2 values, but its identity has 1"),
        (lw.sum, X[k], r"expected what reducer\(\) returns"),
    ]:
        with pytest.raises(lw.DefinitionError, match=message):
            lw.reduce(reducer, terms, k)


def test_names_must_match_values():
    with pytest.raises(lw.DefinitionError, match=r"\[Y\] names 1 tensor, but there are 2 values"):
        lw.compute((4,), lambda i: (i, i), "Y")
    with pytest.raises(lw.DefinitionError, match=r"\[a, b\] names 2 tensors, but there is 1 "):
        lw.recurrence((4,), lw.f32, lambda own, i: (i, i), ["a", "b"])
