"""Reductions whose lengths come from data, and `balance`."""

import itertools

import numpy as np
import pytest

import lanewise as lw

RANDOM = np.random.default_rng(0)
LENGTHS = {
    "skewed": [3, 0, 700, 1, 64, 128, 0, 0, 65, 2000, 5],
    "one row has all": [0, 3000, 0],
    "whole parts": [64, 128, 64],
    "empty rows": [0, 0],
    "no rows": [],
}


def segments(rows, terms, reduce=lw.sum, columns=(), dtype=lw.i32):
    Start, X = lw.placeholder((rows + 1,), lw.i32, "Start"), lw.placeholder((terms, *columns), dtype, "X")

    def element(i, *column):
        first, end = (lw.clamp(Start[at], 0, terms) for at in (i, i + 1))
        k = lw.reduce_axis(end - first, "k")
        return reduce(X[first + k, *column], k)

    return [Start, X, lw.compute((rows, *columns), lambda *at: element(*at), "Y")]


def data(lengths, *columns):
    start = np.cumsum([0, *lengths], dtype=np.int32)
    return start, RANDOM.integers(-99, 99, (start[-1], *columns), np.int32)


def by_rows(reduce, start, x):
    return np.array([reduce(rows) for rows in np.split(x, start)[1:-1]])


def balanced(arguments, parts):
    s = lw.Schedule(arguments)
    s.balance(s.loops(arguments[-1])[-1], parts)
    return s


@pytest.mark.parametrize("parts", [1, 7, 100])
@pytest.mark.parametrize("lengths", LENGTHS)
def test_balanced_sums_of_any_size(run, lengths, parts):
    start, x = data(LENGTHS[lengths])
    result = run(balanced(segments(lw.size_var("rows"), lw.size_var("terms")), parts), start, x)
    np.testing.assert_array_equal(result, by_rows(np.sum, start, x))


def test_balanced_positions_in_columns(run):
    start, x = data([3, 700, 1, 130], 6)
    result = run(balanced(segments(4, len(x), lw.argmax, (6,)), 20), start, x)
    np.testing.assert_array_equal(result, by_rows(lambda rows: rows.argmax(0), start, x))


@pytest.mark.parametrize("columns", [(), (8,)])
def test_the_recipe_balances_long_rows_with_the_same_bits_each_time(target, columns):
    start, _ = data([5] * 300 + [70_000] + [0, 17] * 100)
    x = RANDOM.normal(size=(start[-1], *columns)).astype(np.float32)
    s = lw.auto_schedule(segments(len(start) - 1, len(x), columns=columns, dtype=lw.f32), target)
    assert "balance" in str(s.trace())
    kernel = lw.build(s, target)
    expected = by_rows(lambda rows: rows.sum(0, np.float64), start, x)
    np.testing.assert_allclose(kernel(start, x), expected, atol=1e-3)
    np.testing.assert_array_equal(kernel(start, x), kernel(start, x))


def test_rows_that_overlap_or_run_backwards(run):
    start, x = np.array([0, 500, 100, 900, 900, -4, 2000], np.int32), data([900])[1]
    ends = start.clip(0, 900)
    result = run(balanced(segments(6, 900), 9), start, x)
    np.testing.assert_array_equal(result, [x[a:b].sum() for a, b in itertools.pairwise(ends)])


def test_the_steps_of_an_iterate_share_one_partition(run):
    start, column = data([200, 3, 90])
    column %= 3
    Start, Column = lw.placeholder((4,), lw.i32, "Start"), lw.placeholder(column.shape, lw.i32, "Column")
    U, steps = lw.placeholder((3,), lw.i32, "U"), []

    def step(t, u):
        def element(i):
            first, end = (lw.clamp(Start[at], 0, len(column)) for at in (i, i + 1))
            k = lw.reduce_axis(end - first, "k")
            return lw.sum(u[lw.clamp(Column[first + k], 0, 2)], k) % 1000

        steps.append(lw.compute((3,), element, "next"))
        return steps[0]

    s = lw.Schedule([Start, Column, U, lw.iterate(U, 3, step, "last")])
    s.balance(s.loops(steps[0])[1], 4)
    assert [stage.name for stage in s.stages()[:2]] == ["next_ends", "next_owners"]
    u = expected = np.array([1, 2, 3], np.int32)
    for _ in range(3):
        expected = by_rows(np.sum, start, expected[column]) % 1000
    np.testing.assert_array_equal(run(s, start, column, u), expected)


def test_what_balance_refuses():
    X, k = lw.placeholder((9,), lw.f32, "X"), lw.reduce_axis(9, "k")
    with pytest.raises(lw.ScheduleError, match="extent of k must be read from a tensor, but is 9"):
        balanced([X, lw.compute((), lambda: lw.sum(X[k], k))], 4)
    with pytest.raises(lw.ScheduleError, match="1 to 16777216 parts, not 0"):
        balanced(segments(4, 9), 0)
    s = lw.Schedule(arguments := segments(4, 9))
    with pytest.raises(lw.ScheduleError, match="i must be the only axis of a plain reduction"):
        s.balance(s.loops(arguments[-1])[0], 4)
